#include "daemon/lists/list_parser.hpp"

#include <algorithm>
#include <map>

#include "daemon/lists/list_fields.hpp"

namespace cistern::daemon {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr size_t kLongestLine = 16'384;
constexpr size_t kMaxTitleLines = 5;

// Takes the next line that is not blank off `text`.
std::optional<std::string_view> take_line(std::string_view& text, uint32_t& number) {
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    ++number;
    // Any line may have one, where lists have been joined.
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    while (line.ends_with('\r')) line.remove_suffix(1);
    if (line.find_first_not_of(" \t;,") != std::string_view::npos) return line;
  }
  return std::nullopt;
}

bool looks_like_prose(std::string_view line) {
  const size_t last_word = line.find_last_of(" \t;,") + 1;
  const bool ends_like_a_file =
      line.substr(last_word, line.size() - last_word - 1).find_first_of("./") != std::string_view::npos;
  if (ends_like_a_file || line.substr(0, line.find(' ')).contains('/')) return false;
  const size_t separator = line.find_last_of(kListSeparators);
  if (separator != std::string_view::npos && to_real(line.substr(separator + 1))) return false;
  // A single word may be a folder that is missing.
  const size_t first_word = line.find_first_of(" \t;,:");
  return first_word != std::string_view::npos &&
         line.substr(0, first_word).find_first_of("0123456789.") == std::string_view::npos;
}

class ListParser {
 public:
  ListParser(std::string_view text, const std::function<bool(std::string_view)>& exists)
      : rest_(text), exists_(exists) {}

  Result<ListNotes> run(const std::function<Result<>(ListLine&)>& take) {
    bool has_files = false;
    while (const auto text = take_line(rest_, number_)) {
      if (text->size() > kLongestLine) return fail(EINVAL, "line {} is too long for a path", number_);
      if ((!has_files && takes_as_preamble(*text)) || *text == header_ || is_comment(*text)) continue;
      has_files = true;
      ListLine line{number_, *text};
      Result<> taken = columns_.count > 1 ? read_row(line) : read_free_line(line);
      if (taken && line.path.empty()) taken = fail(EINVAL, "it has no path");
      if (taken) taken = take(line);
      if (!taken) return fail(taken.error(), "line {}: {}", number_, taken.error().text());
    }
    return std::move(notes_);
  }

 private:
  enum class Doubt {
    kSpaces,
    kQuote,
    kComment,
    kNumberAtEnd,
    kWordAtEnd,
    kSeparatorInPath,
    kPathBeforeNumber
  };

  // Each lookup takes time, so a doubt that keeps coming up is settled as it mostly has been.
  bool is_file(std::string_view path, Doubt doubt) {
    constexpr int kMaxLookups = 2000;
    auto& [asked, found] = lookups_[doubt];
    if (asked == kMaxLookups) return 2 * found > asked;
    const bool is_there = exists_(path);
    ++asked;
    found += is_there ? 1 : 0;
    return is_there;
  }

  bool is_comment(std::string_view line) {
    ListLine listed{.text = line};
    return trimmed(line).starts_with('#') &&
           !(read_free_line(listed) && is_file(listed.path, Doubt::kComment));
  }

  bool takes_as_preamble(std::string_view line) {
    const std::string_view text = trimmed(line);
    // Excel's.
    if (text.size() == 5 && text.starts_with("sep=")) return true;
    const auto columns = read_header(line);
    const bool is_pandas_header = number_ == 1 && (text == "0" || text == "0,1");
    if ((!columns && !is_pandas_header && !looks_like_prose(text)) || names_a_file(line)) return false;
    if (columns) {
      columns_ = *columns;
      header_ = line;
      const bool is_plain =
          columns_.path == 0 && (columns_.count == 1 || (columns_.count == 2 && columns_.weight));
      notes_.needed_header = is_plain ? "" : line;
      if (columns_.count > 1 + columns_.path && !columns_.weight)
        notes_.remarks.push_back(
            fmt::format("line {}: no column is called weight, so only the paths are read", number_));
      return true;
    }
    if (text.starts_with('#') || columns_.count > 1 || !precedes_a_list()) return false;
    notes_.remarks.push_back(fmt::format("line {} names no file, and is taken for a title", number_));
    return true;
  }

  bool names_a_file(std::string_view text) {
    ListLine line{.text = text};
    return (columns_.count > 1 ? read_row(line) : read_free_line(line)) && !line.path.empty() &&
           exists_(line.path);
  }

  bool precedes_a_list() {
    std::string_view ahead = rest_;
    uint32_t number = 0;
    for (size_t count = 0; count < kMaxTitleLines; ++count) {
      const auto line = take_line(ahead, number);
      if (line && (read_header(*line) || names_a_file(*line))) return true;
    }
    return false;
  }

  Result<> read_row(ListLine& line) const {
    LET(std::vector<std::string> fields, split_fields(line.text, columns_.separator));
    if (fields.size() > columns_.count) {
      return fail(EINVAL, "it has {} fields, and the header {}; put quotes around a path with '{}' in it",
                  fields.size(), columns_.count, printable({&columns_.separator, 1}));
    }
    fields.resize(columns_.count);
    line.path = std::move(fields[columns_.path]);
    return columns_.weight ? read_weight(line, fields[*columns_.weight]) : Result<>{};
  }

  static Result<> read_weight(ListLine& line, std::string_view text) {
    if (trimmed(text).empty()) return {};
    LET(line.weight, to_weight(text));
    return {};
  }

  // A path and perhaps a weight, with no header to say so.
  Result<> read_free_line(ListLine& line) {
    std::string_view text = trimmed(line.text);
    const std::string_view bare = text.substr(0, text.find_last_not_of(" \t;,") + 1);
    if ((bare != line.text && is_file(line.text, Doubt::kSpaces)) ||
        (is_quoted(text) && is_file(text, Doubt::kQuote))) {
      line.path = line.text;
      return {};
    }
    text = bare;
    if (!is_quoted(text)) return read_unquoted(line, text);
    LET(line.path, take_quoted(text));
    if (!text.empty() && !std::string_view(" \t;,").contains(text.front()))
      return fail(EINVAL, "'{}' follows a closing quote", printable(text));
    text = trimmed(text);
    return read_weight(line, text.substr(!text.empty() && kListSeparators.contains(text.front()) ? 1 : 0));
  }

  Result<> read_unquoted(ListLine& line, std::string_view text) {
    line.path = text;
    // The last of the first kind that a number follows, or else of any.
    size_t cut = std::string_view::npos;
    bool has_number = false;
    for (const char separator : std::string_view("\t;, ")) {
      const size_t last = text.rfind(separator);
      has_number = last != std::string_view::npos && to_real(text.substr(last + 1));
      if (has_number || (cut == std::string_view::npos && separator != ' ')) cut = last;
      if (has_number) break;
    }
    if (cut == std::string_view::npos || is_file(text, has_number ? Doubt::kNumberAtEnd : Doubt::kWordAtEnd))
      return {};
    const std::string_view head = trimmed(text.substr(0, cut));
    if (!has_number && to_real(head))
      return fail(EINVAL,
                  "put the path before its weight, or name the columns in a header, as in `weight,path`");
    const bool is_plain_cut = has_number && text[cut] != ' ';
    if (!is_plain_cut && !is_file(head, Doubt::kPathBeforeNumber)) return {};
    if (is_plain_cut && head.contains(text[cut]) && !is_file(head, Doubt::kSeparatorInPath))
      return fail(
          EINVAL,
          "it has more than a path and a weight; name the columns in a header, as in `path,label,weight`");
    line.path = head;
    if (text[cut] != ' ') return read_weight(line, text.substr(cut + 1));
    if (!std::exchange(has_labels_, true))
      notes_.remarks.push_back(fmt::format(
          "line {}: a number after a space is taken for a class label; put a comma before a weight",
          number_));
    return {};
  }

  std::string_view rest_;
  const std::function<bool(std::string_view)>& exists_;
  uint32_t number_ = 0;
  bool has_labels_ = false;
  Columns columns_;
  std::string_view header_;
  std::map<Doubt, std::pair<int, int>> lookups_;
  ListNotes notes_;
};

}  // namespace

Result<ListNotes> parse_list(std::string_view text, const std::function<bool(std::string_view path)>& exists,
                             const std::function<Result<>(ListLine&)>& take) {
  return ListParser(text, exists).run(take);
}

}  // namespace cistern::daemon
