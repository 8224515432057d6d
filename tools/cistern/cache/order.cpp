#include <deque>

#include "tools/cistern/cache/list_request.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {
namespace {

void print_line(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
}

Result<Outcome> print_in_order(const ListArguments& arguments) {
  LET(ListRequest request,
      ListRequest::open({{"command", "order"}}, arguments.mount_point, arguments.mount_point));
  LET(const std::string text, read_list(arguments.file));
  std::deque<std::string_view> lines;
  LET(const ListNotes notes,
      request.add_all(arguments.file, text, [&](const ListLine& line) { lines.push_back(line.text); }));
  std::vector<uint32_t> order;
  Outcome outcome = request.finish([&](const Json& line) {
    if (!line.contains("order")) return;
    for (const Json& index : line.at("order")) order.push_back(index);
  });
  if (outcome.status != kDone) return outcome;
  // Half a list would be taken for an epoch.
  if (order.size() != lines.size()) return fail(EIO, "the daemon has ended before it had answered");
  if (!notes.needed_header.empty()) print_line(notes.needed_header);
  for (const uint32_t index : order) print_line(lines.at(index));
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) return fail_errno("can't print the list");
  return outcome;
}

}  // namespace

Command add_order(CLI::App& app) {
  const auto arguments = std::make_shared<ListArguments>();
  CLI::App* const parser =
      app.add_subcommand("order", "Print a list again, with the files that are cached first");
  parser->footer("shuf train.txt | cistern order /tmp/data - > epoch-3.txt");
  declare_list_arguments(*parser, *arguments);
  return {parser, [=] { return conclude_list(arguments->file, print_in_order(*arguments)); }};
}

}  // namespace cistern::cli
