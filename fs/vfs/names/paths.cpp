#include "fs/vfs/names/paths.hpp"

namespace cistern::fs {
namespace {

// Directories that the job has never looked into have nothing to refresh.
Async<> refresh_tree(Loop& loop, DirectoryClient& names, const AncestorChain& directory, size_t width) {
  const auto seen = co_await names.recheck_all(directory);
  if (failed_with(seen, EACCES) || (seen && !*seen)) co_return Result<>{};
  if (!seen) co_return Failure(seen.error());
  const auto walked =
      co_await for_each_page(names, directory, [&](const std::vector<Entry>& page) -> Async<> {
        std::vector<AncestorChain> inner;
        for (const Entry& entry : page) {
          if (is_directory(entry)) inner.push_back(below(directory, entry));
        }
        const size_t width_below = std::max<size_t>(width / std::max<size_t>(inner.size(), 1), 1);
        co_return co_await for_each_concurrently(loop, inner.size(), width, [&](size_t index) {
          return refresh_tree(loop, names, inner[index], width_below);
        });
      });
  co_return failed_with(walked, ESTALE) ? Result<>{} : walked;
}

}  // namespace

AncestorChain below(const AncestorChain& directory, const Entry& child) {
  AncestorChain chain;
  *chain.add_links() = child;
  chain.MergeFrom(directory);
  return chain;
}

Async<AncestorChain> resolve_path(DirectoryClient& names, const Path& path, bool recheck) {
  Path steps{"."};
  steps.insert(steps.end(), path.begin(), path.end());
  AncestorChain chain;
  for (const std::string& name : steps) {
    if (!chain.links().empty() && !is_directory(chain.links(0))) co_return fail(ENOTDIR);
    auto finding = recheck ? names.recheck(chain, name, true) : names.find(chain, name);
    CO_LET(const Entry entry, co_await std::move(finding));
    chain = below(chain, entry);
  }
  co_return chain;
}

Async<> for_each_page(DirectoryClient& names, const AncestorChain& directory,
                      std::function<Async<>(const std::vector<Entry>&)> visit) {
  for (std::string last;;) {
    CO_LET(const auto page, co_await names.list_after(directory, last, 1024));
    if (page.empty()) co_return Result<>{};
    CO_TRY(co_await visit(page));
    last = page.back().name();
  }
}

Async<> refresh_path(Loop& loop, DirectoryClient& names, const Path& path) {
  const auto chain = co_await resolve_path(names, path, true);
  // That it has gone is a change like any other.
  if (failed_with(chain, ENOENT)) co_return Result<>{};
  if (!chain) co_return Failure(chain.error());
  if (is_directory(chain->links(0))) CO_TRY(co_await refresh_tree(loop, names, *chain, 8));
  co_return Result<>{};
}

}  // namespace cistern::fs
