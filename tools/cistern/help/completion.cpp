#include <fmt/ranges.h>

#include "daemon/text/words.hpp"
#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/help/help.hpp"

namespace cistern::cli {
namespace {

std::string names_of(const std::vector<HelpPage::Item>& items) {
  std::string names;
  for (const auto& item : items) names += item.name + " ";
  return names;
}

std::string_view command_of(const HelpPage& page) {
  return std::string_view(page.name).substr(page.name.find(' ') + 1);
}

// Empty unless it takes one of a few words.
std::string choices_of(const HelpPage::Item& item) {
  const std::string& value = item.value.empty() ? item.name : item.value;
  return value.contains('|')    ? fmt::format("{}", fmt::join(split(value, "|"), " "))
         : item.name == "SHELL" ? "bash zsh"
                                : "";
}

// With nothing to offer, bash falls back on file names.
std::string bash_completion(const std::vector<HelpPage>& pages) {
  std::string cases;
  for (const HelpPage& page : std::span(pages).subspan(1)) {
    for (const auto& option : page.options) {
      if (!choices_of(option).empty())
        cases +=
            fmt::format("    '{} {} '*) words='{}' ;;\n", command_of(page), option.name, choices_of(option));
    }
    cases += fmt::format("    '{} '*' -'*) words='{}' ;;\n", command_of(page), names_of(page.options));
    if (!page.arguments.empty() && !choices_of(page.arguments[0]).empty())
      cases += fmt::format("    '{} '*) words='{}' ;;\n", command_of(page), choices_of(page.arguments[0]));
  }
  return fmt::format(R"sh(# shellcheck shell=bash
_cistern() {{
  local typed=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} words=
  COMPREPLY=()
  # Bash makes a word of the sign in --option=value.
  [[ $typed != = ]] || typed=
  [[ $before != = ]] || before=${{COMP_WORDS[COMP_CWORD - 2]}}
  if [[ $before == -- ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$typed")
    return
  fi
  [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " != *' -- '* ]] || return 0
  case "${{COMP_WORDS[1]}} $before $typed" in
{}  esac
  ((COMP_CWORD > 1)) || words='{}{}'
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$typed")
}}
complete -o default -F _cistern cistern
)sh",
                     cases, names_of(pages[0].commands), names_of(pages[0].options));
}

// The first clause, for inside single quotes and brackets.
std::string for_zsh(std::string_view text) {
  std::string escaped;
  for (const char letter : text.substr(0, std::min(text.find(" ("), text.find(';')))) {
    escaped += letter == '\''                               ? "'\\''"
               : std::string_view("[]:$`").contains(letter) ? std::string{'\\', letter}
                                                            : std::string{letter};
  }
  return escaped;
}

std::string zsh_action(const HelpPage::Item& item) {
  if (!choices_of(item).empty()) return "(" + choices_of(item) + ")";
  return item.value.empty()              ? "_files"
         : item.value.starts_with("DIR") ? "_files -/"
         : item.name == "--user"         ? "_users"
                                         : " ";
}

std::string zsh_completion(const std::vector<HelpPage>& pages) {
  std::string commands;
  for (const auto& command : pages[0].commands)
    commands += fmt::format("\n    '{}:{}'", command.name, for_zsh(command.text));
  std::string cases;
  for (const HelpPage& page : std::span(pages).subspan(1)) {
    cases += fmt::format("    {}) _arguments", command_of(page));
    for (const auto& option : page.options) {
      cases += option.value.empty()
                   ? fmt::format(" \\\n      '{}[{}]'", option.name, for_zsh(option.text))
                   : fmt::format(" \\\n      '{}=[{}]:{}:{}'", option.name, for_zsh(option.text),
                                 for_zsh(option.value), zsh_action(option));
    }
    if (!page.arguments.empty())
      cases += fmt::format(" '*:{}:{}'", page.arguments[0].name, zsh_action(page.arguments[0]));
    cases += " ;;\n";
  }
  return fmt::format(R"sh(#compdef cistern
_cistern() {{
  local -a subcommands=({})
  local dashes=${{words[(i)--]}}
  if ((CURRENT == 2)); then
    _describe command subcommands
    return
  elif ((dashes < CURRENT)); then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _cistern "$@"; else compdef _cistern cistern; fi
)sh",
                     commands, cases);
}

}  // namespace

Command add_completion(CLI::App& app) {
  const auto shell = std::make_shared<std::string>();
  CLI::App* const parser = app.add_subcommand("completion", "Print the completions for a shell");
  parser->footer("source <(cistern completion bash)");
  parser->add_option("SHELL", *shell, "bash or zsh")->required()->type_name("");
  return {parser, [=, &app]() -> int {
            if (*shell != "bash" && *shell != "zsh")
              return conclude({kWrongUsage, "SHELL: give bash or zsh"});
            fmt::print("{}",
                       *shell == "bash" ? bash_completion(all_pages(app)) : zsh_completion(all_pages(app)));
            return kDone;
          }};
}

}  // namespace cistern::cli
