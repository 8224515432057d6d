#pragma once

#include <unordered_map>

#include "daemon/lists/list_parser.hpp"
#include "tools/cistern/client/client.hpp"

namespace cistern::cli {

// A request to a daemon that comes with a list of files.
class ListRequest {
 public:
  // Relative paths start at `base`. `anchor` is any path in the mount.
  static Result<ListRequest> open(const Json& request, const std::filesystem::path& base,
                                  const std::filesystem::path& anchor);

  // EXDEV for a path that is neither in the mount nor in its backing directory.
  Result<> add(const ListLine& line);
  // Parses the text of `file`, and shows `see` each line before it is added. Errors name the file, and
  // remarks are printed.
  Result<ListNotes> add_all(const std::string& file, std::string_view text,
                            const std::function<void(ListLine&)>& see = {});
  Outcome finish(const LineHandler& on_line = {});

 private:
  ListRequest(ControlEndpoint endpoint, Channel daemon)
      : endpoint_(std::move(endpoint)), daemon_(std::move(daemon)) {}

  [[nodiscard]] std::optional<std::string_view> below_a_top(std::string_view absolute) const;
  Result<std::string> from_top(std::string_view path);
  bool exists(std::string_view path);
  void send(const Json& line);

  ControlEndpoint endpoint_;
  Channel daemon_;
  // These end with a slash.
  std::string base_;
  std::string mount_point_;
  std::string backing_;
  // Folders that are reached through a symbolic link outside the mount.
  std::unordered_map<std::string, std::string> real_folders_;
  std::string unsent_;
};

// For `plan` and `order`.
struct ListArguments {
  std::string mount_point;
  std::string file;
};
void declare_list_arguments(CLI::App& command, ListArguments& arguments);
// The same as `read_list_text`, with the file named in an error.
Result<std::string> read_list(const std::string& file);

// The same as `conclude`, with the file named where its lines are.
int conclude_list(const std::string& file, Result<Outcome> outcome);

}  // namespace cistern::cli
