#include <fcntl.h>

#include "daemon/doctor/doctor_checks.hpp"
#include "fs/backing/backing.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::daemon {
namespace {

template <class T>
Result<T> trying_to(std::string_view action, Result<T> result) {
  if (result) return result;
  return fail(result.error(), "it fails to {}: {}", action, result.error().text());
}

Result<> write_file(const BackingFile& folder, const std::string& name, std::string_view content) {
  LET(BackingFile file, trying_to("make a file", folder.open(name, O_WRONLY | O_CREAT | O_EXCL, 0600)));
  TRY(trying_to("write", file.write(content, 0)));
  return trying_to("sync a file", file.sync_and_close());
}

// A checkpoint in small: a file takes its name in a new directory, replaces another, and the directory moves.
Result<> rehearse_drain(const BackingFile& trial) {
  Entry directory;
  directory.set_mode(S_IFDIR | S_IRWXU);
  TRY(trying_to("make a directory", trial.make("new", directory)));
  LET(const BackingFile folder, trying_to("open a directory", trial.open("new", O_PATH | O_DIRECTORY)));
  TRY(write_file(folder, "marker", "old"));
  TRY(write_file(folder, "upload", "newer"));
  LET(const Entry uploaded, trying_to("find a new file", folder.stat("upload")));
  Entry dated = uploaded;
  dated.set_mtime(to_file_time(1'000'000'000, 0));
  TRY(trying_to("set a file's time", folder.set_attributes("upload", uploaded, dated)));
  TRY(trying_to("rename a file over another", folder.rename("upload", folder, "marker", true)));
  TRY(trying_to("sync a directory", folder.sync_names()));
  TRY(trying_to("rename a directory", trial.rename("new", trial, "done", false)));
  LET(const BackingFile moved, trying_to("open a directory", trial.open("done", O_PATH | O_DIRECTORY)));
  LET(const Entry found, trying_to("find a renamed file", moved.stat_afresh("marker")));
  if (found.base().identity() != uploaded.base().identity())
    return fail(ENOTSUP, "a file's inode number changes when it is renamed");
  if (found.mtime() != dated.mtime()) return fail(ENOTSUP, "a file does not keep the time that it is given");
  return {};
}

}  // namespace

void check_store(const std::filesystem::path& backing, FindingList& findings) {
  const std::string name = printable(backing.native());
  const auto store = Backing::open(backing);
  const auto root = store ? store->directory({}) : Failure(store.error());
  if (!root) {
    findings.add("store", Finding::PROBLEM, fmt::format("can't open {}: {}", name, root.error().text()),
                 "name a directory that exists on all nodes, and that you can read");
    return;
  }
  const std::string trial = fmt::format(".cistern-doctor-{:016x}", random_number());
  Entry directory;
  directory.set_mode(S_IFDIR | S_IRWXU);
  const auto made = trying_to("make a directory", root->make(trial, directory));
  if (failed_with(made, EACCES) || failed_with(made, EROFS)) {
    findings.add("store", Finding::NOTE,
                 fmt::format("you can't write in {}, so draining was not tried", name),
                 "none is needed for a dataset; else name the directory that takes the checkpoints");
    return;
  }
  const auto opened = made ? root->open(trial, O_PATH | O_DIRECTORY) : Failure(made.error());
  const auto rehearsed = opened ? rehearse_drain(*opened) : Failure(opened.error());
  std::error_code ignored;
  std::filesystem::remove_all(backing / trial, ignored);
  if (rehearsed) {
    findings.fine("store",
                  fmt::format("{} has what the drain needs{}", name,
                              store->traits().whole_seconds ? "; it keeps times in whole seconds" : ""));
  } else {
    findings.add(
        "store", Finding::PROBLEM, fmt::format("nothing can drain to {}: {}", name, rehearsed.error().text()),
        is_transient(rehearsed.error()) ? "see whether it is full, over your quota or failing"
                                        : "write to a POSIX file system, and mount this one --read-only");
  }
}

}  // namespace cistern::daemon
