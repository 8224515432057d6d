#include <fmt/format.h>

#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/help/help.hpp"

namespace cistern::cli {
namespace {

std::string for_roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char letter : text) {
    escaped += letter == '-'    ? "\\-"
               : letter == '\\' ? "\\e"
               : letter == '`'  ? "\\(ga"
               : letter == '\'' ? "\\(aq"
               : letter == '~'  ? "\\(ti"
                                : std::string{letter};
  }
  return escaped + "\n";
}

std::string roff_lines(const std::vector<std::string>& lines) {
  std::string text = ".nf\n";
  for (const std::string& line : lines) text += for_roff(line);
  return text + ".fi\n";
}

std::string roff_details(const HelpPage& page) {
  std::string text;
  for (const auto* items : {&page.arguments, &page.options}) {
    for (const HelpPage::Item& item : *items) {
      if (item.name != "--help" || !page.commands.empty())
        text += ".TP\n.B " + for_roff(item.label()) + for_roff(item.text);
    }
  }
  for (const std::string& remark : page.remarks) text += ".PP\n" + for_roff(remark);
  return text + ".PP\nExamples:\n.RS 2\n" + roff_lines(page.examples) + ".RE\n";
}

std::string man_page(const std::vector<HelpPage>& pages) {
  const HelpPage& program = pages.front();
  std::string text = ".TH CISTERN 1 \"\" \"cistern " CISTERN_VERSION
                     "\"\n.nh\n.ad l\n.SH NAME\ncistern \\- " +
                     for_roff(program.summary);
  text += ".SH SYNOPSIS\n" + roff_lines(program.usages) + ".SH DESCRIPTION\n";
  text += for_roff(
      "Cistern shows a directory of a shared file system, the backing store, on every node of a job. It "
      "serves "
      "reads from local disks and from other nodes, and drains writes in the background, in the order in "
      "which "
      "the job made them.");
  text += roff_details(program) + ".SH COMMANDS\n";
  for (const HelpPage& page : std::span(pages).subspan(1))
    text += ".SS " + for_roff(page.name) + roff_lines(page.usages) + ".PP\n" + for_roff(page.summary + ".") +
            roff_details(page);
  return text + ".SH SEE ALSO\n" + for_roff("The manual in share/doc/cistern, beside this page's share/man.");
}

std::string markdown_page(const std::vector<HelpPage>& pages) {
  std::string text =
      "# Reference\n\nEach command's `--help`, as `cistern manual --markdown` prints it. "
      "[commands.md](commands.md) says more.\n";
  for (const HelpPage& page : pages)
    text += fmt::format("\n## {}\n\n```text\n{}```\n", page.name, help_text(page));
  return text;
}

}  // namespace

Command add_manual(CLI::App& app) {
  const auto as_markdown = std::make_shared<bool>();
  CLI::App* const parser = app.add_subcommand("manual", "Print the man page");
  parser->footer("cistern manual | man -l -");
  parser->add_flag("--markdown", *as_markdown, "Print it as Markdown");
  return {parser, [=, &app] {
            fmt::print("{}", *as_markdown ? markdown_page(all_pages(app)) : man_page(all_pages(app)));
            return kDone;
          }};
}

}  // namespace cistern::cli
