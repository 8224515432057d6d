#pragma once

#include <CLI/CLI.hpp>

#include "tools/cistern/layer.hpp"

namespace cistern::cli {

// What `--help`, the manual and the completions say of a command. CLI11's own help differs between its
// versions.
struct HelpPage {
  struct Item {
    // "status", "BACKING" or "--cache".
    std::string name;
    // What follows an option, as "DIR[:SIZE]" or "a|b".
    std::string value;
    std::string text;

    [[nodiscard]] std::string label() const { return value.empty() ? name : name + " " + value; }
  };

  // With the program's.
  std::string name;
  std::string summary;
  std::vector<std::string> usages;
  std::vector<Item> commands;
  std::vector<Item> arguments;
  std::vector<Item> options;
  std::vector<std::string> remarks;
  std::vector<std::string> examples;
};

HelpPage page_of(const CLI::App& command);
// The program's own first.
std::vector<HelpPage> all_pages(const CLI::App& app);

std::string help_text(const HelpPage& page);

}  // namespace cistern::cli
