#include "tools/cistern/help/help.hpp"

#include <fmt/ranges.h>

#include "daemon/text/words.hpp"

namespace cistern::cli {
namespace {

constexpr size_t kWidth = 100;

std::vector<const CLI::App*> commands_of(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App*) { return true; });
}

// Goes on after `start`, with further lines indented as far.
std::string wrap(std::string start, std::string_view text) {
  const std::string indent(start.size(), ' ');
  size_t column = start.size();
  for (const std::string& word : split(text, " ")) {
    const bool is_first = column == indent.size();
    const bool breaks = !is_first && column + 1 + word.size() > kWidth;
    start += breaks ? "\n" + indent : is_first ? "" : " ";
    start += word;
    column = (breaks ? indent.size() : column + (is_first ? 0 : 1)) + word.size();
  }
  return start + "\n";
}

std::string list_items(std::string_view title, const std::vector<HelpPage::Item>& items) {
  if (items.empty()) return "";
  size_t width = 0;
  for (const auto& item : items) width = std::max(width, item.label().size());
  std::string text = fmt::format("\n{}:\n", title);
  for (const auto& item : items) text += wrap(fmt::format("  {:<{}}  ", item.label(), width), item.text);
  return text;
}

}  // namespace

HelpPage page_of(const CLI::App& command) {
  HelpPage page{.name = (command.get_parent() == nullptr ? "" : "cistern ") + command.get_name(),
                .summary = command.get_description(),
                .examples = split(command.get_footer(), "\n")};
  for (const CLI::App* inner : commands_of(command))
    page.commands.push_back({inner->get_name(), {}, inner->get_description()});
  std::string usage = page.name + (page.commands.empty() ? "" : " COMMAND") + " [OPTION...]";
  size_t variables = 0;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty() || option == command.get_help_ptr()) continue;
    if (option->get_lnames().empty()) {
      const std::string name = option->get_name() + (option->get_items_expected_max() > 1 ? "..." : "");
      usage += option->get_required() ? " " + name : " [" + name + "]";
      page.arguments.push_back({option->get_name(), {}, option->get_description()});
      continue;
    }
    page.options.push_back({"--" + option->get_lnames().front(),
                            option->get_items_expected_max() == 0 ? "" : option->get_type_name(),
                            option->get_description()});
    variables += option->get_envname().empty() ? 0 : 1;
  }
  page.usages = {usage};
  if (command.get_name() == "run") {
    page.usages = {page.name + " [OPTION...] BACKING MOUNTPOINT -- COMMAND...",
                   page.name + " [OPTION...] --in-place BACKING -- COMMAND..."};
    page.remarks.emplace_back(
        "It exits with the command's status; or, if that is 0 and data remains undrained, with 3.");
  }
  if (variables > 1 && variables == page.options.size())
    page.remarks.emplace_back(
        "Each option is also read from the environment, as CISTERN_JOB_DIR for --job-dir.");
  if (!page.commands.empty())
    page.remarks.emplace_back(
        "The exit status is 0 if done, 1 if failed, 2 for wrong usage, and 3 if data remains undrained.");
  page.options.push_back({"--help", {}, "Print this help"});
  return page;
}

std::vector<HelpPage> all_pages(const CLI::App& app) {
  std::vector pages{page_of(app)};
  for (const CLI::App* command : commands_of(app)) pages.push_back(page_of(*command));
  return pages;
}

std::string help_text(const HelpPage& page) {
  std::string text =
      wrap("", page.summary + ".") + fmt::format("\nUsage: {}\n", fmt::join(page.usages, "\n       "));
  text += list_items("Commands", page.commands) + list_items("Arguments", page.arguments) +
          list_items("Options", page.options);
  if (!page.remarks.empty()) text += "\n";
  for (const std::string& remark : page.remarks) text += wrap("", remark);
  return text + fmt::format("\nExamples:\n  {}\n", fmt::join(page.examples, "\n  "));
}

}  // namespace cistern::cli
