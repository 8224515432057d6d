#include "daemon/options/arguments.hpp"

#include <CLI/CLI.hpp>

#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace {

std::string suggest(std::string_view typed, const std::vector<std::string>& known, std::string_view dashes) {
  const auto meant = closest(typed, known);
  return meant ? fmt::format(" (did you mean {}{}?)", dashes, *meant) : "";
}

// CLI11 would take the value of an unknown option for an argument, and complain of another.
std::optional<std::string> find_slip(const CLI::App& app, std::span<char*> words) {
  std::vector<std::string> known;
  const auto commands = app.get_subcommands([](const CLI::App*) { return true; });
  if (!commands.empty() && !words.empty() && *words.front() != '-') {
    for (const CLI::App* command : commands) {
      if (command->check_name(words.front())) return find_slip(*command, words.subspan(1));
      known.push_back(command->get_name());
    }
    return fmt::format("there is no command '{}'{}", printable(words.front()),
                       suggest(words.front(), known, ""));
  }
  for (const CLI::Option* option : app.get_options()) {
    if (!option->get_group().empty() && !option->get_lnames().empty())
      known.push_back(option->get_lnames().front());
  }
  for (const std::string_view word : words) {
    if (word == "--") break;
    const std::string name(word.substr(0, word.find('=')));
    const size_t start = name.find_first_not_of('-');
    if (start == 0 || start == std::string::npos ||
        std::isalpha(static_cast<unsigned char>(name[start])) == 0 ||
        app.get_option_no_throw(name) != nullptr)
      continue;
    const auto has_it = [&](const CLI::App* other) { return other->get_option_no_throw(name) != nullptr; };
    if (const CLI::App* const parent = app.get_parent();
        parent != nullptr && parent->get_subcommands(has_it).size() == 1) {
      return fmt::format("there is no option {} here, but `cistern {}` has it", name,
                         parent->get_subcommands(has_it).front()->get_name());
    }
    return fmt::format("there is no option {}{}", printable(name), suggest(name.substr(start), known, "--"));
  }
  return std::nullopt;
}

const CLI::Option* option_of(const CLI::App& app, const std::string& name) {
  const auto commands = app.get_subcommands();
  return (commands.empty() ? &app : commands[0])->get_option_no_throw(name);
}

// CLI11 says "Could not convert: --OPTION = VALUE".
std::string explain_conversion(const CLI::App& app, std::string_view cause) {
  const size_t start = cause.find("--");
  const size_t end = cause.find(" = ");
  if (start >= end || end == std::string_view::npos) return printable(cause);
  const std::string name(cause.substr(start, end - start));
  const CLI::Option* const option = option_of(app, name);
  return fmt::format(
      "{}: '{}' is not {}", name, printable(cause.substr(end + 3)),
      option != nullptr && option->get_expected_max() == 0 ? "true or false" : "a number that it takes");
}

// `cause` begins with an option, whose value the user may not have typed.
std::string name_variable(const CLI::App& app, std::string_view cause) {
  const CLI::Option* const option = option_of(app, std::string(cause.substr(0, cause.find(':'))));
  const bool is_set = option != nullptr && variable(option->get_envname().c_str());
  return fmt::format("{}{}", cause, is_set ? fmt::format(" ({} is set)", option->get_envname()) : "");
}

}  // namespace

std::optional<int> parse_arguments(CLI::App& app, std::span<char*> arguments) {
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const auto slip = find_slip(app, arguments.subspan(1));
    if (error.get_exit_code() == 0 && !slip) return app.exit(error);
    const auto commands = app.get_subcommands();
    const bool has_remedy = dynamic_cast<const CLI::ValidationError*>(&error) != nullptr;
    const std::string help =
        fmt::format("; see `cistern {}--help`", commands.empty() ? "" : commands[0]->get_name() + " ");
    std::string_view cause = error.what();
    if (cause.starts_with("cistern: ")) cause.remove_prefix(cause.find(' ') + 1);
    const bool is_conversion = dynamic_cast<const CLI::ConversionError*>(&error) != nullptr;
    complain(slip            ? *slip + help
             : has_remedy    ? name_variable(app, cause)
             : is_conversion ? name_variable(app, explain_conversion(app, cause)) + help
                             : printable(cause) + help);
    return kWrongUsage;
  }
}

std::vector<std::string> name_unknown_variables(const CLI::App& command) {
  constexpr std::string_view kPrefix = "CISTERN_";
  // Those that Cistern sets itself, and those of its build.
  constexpr std::array<std::string_view, 5> kOthers{"UCX_", "VIEWS", "STEP", "BUILD_ROOT", "TOOLCHAIN"};
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    if (!option->get_envname().empty()) known.push_back(option->get_envname().substr(kPrefix.size()));
  }
  std::vector<std::string> lines;
  for (char** setting = environ; *setting != nullptr; ++setting) {
    const std::string_view text = *setting;
    if (!text.starts_with(kPrefix)) continue;
    const std::string_view name = text.substr(0, text.find('=')).substr(kPrefix.size());
    if (std::ranges::count(known, name) > 0 ||
        std::ranges::any_of(kOthers, [&](auto other) { return name.starts_with(other); }))
      continue;
    lines.push_back(fmt::format("{}{} is set, but means nothing to Cistern{}", kPrefix, printable(name),
                                suggest(name, known, kPrefix)));
  }
  return lines;
}

std::optional<int> parse_daemon_arguments(const std::function<void(CLI::App&)>& declare,
                                          std::span<char*> arguments) {
  CLI::App app("Cistern's daemon. Start it with the `cistern` command.", "cisternd");
  declare(app);
  return parse_arguments(app, arguments);
}

}  // namespace cistern::daemon
