#include "daemon/lists/list_parser.hpp"

#include <set>

#include "daemon/lists/list_text.hpp"
#include "test/catch.hpp"

namespace cistern::daemon {
namespace {

// "path=weight|path|", or the error.
std::string parsed(std::string bytes) {
  static const std::set<std::string, std::less<>> kFiles{
      "a.jpg", "d/b.jpg", "x,1",       "x",    "p,q.jpg",     " lead",   "#tag",
      "\"q",   "file",    "my file 2", "it's", "caf\xc3\xa9", "\xff\x01"};
  const auto text = decode_list_text(std::move(bytes));
  if (!text) return text.error().text();
  std::string found;
  const auto notes = parse_list(
      *text, [](std::string_view path) { return kFiles.contains(path); },
      [&](const ListLine& line) {
        found += line.weight ? fmt::format("{}={}|", line.path, *line.weight) : line.path + "|";
        return Result<>{};
      });
  return notes ? found : notes.error().text();
}

TEST_CASE("a list of paths reads the same however it was saved") {
  for (const char* text :
       {"a.jpg\nd/b.jpg", "a.jpg\r\nd/b.jpg\r\n", "a.jpg\rd/b.jpg\r", "\357\273\277a.jpg\n\n \t\nd/b.jpg\n\n",
        "Path\na.jpg\nd/b.jpg", "Training set, epoch 3\n\na.jpg\nd/b.jpg",
        "# made from /data/x.txt\na.jpg\n# more\nd/b.jpg", "\"a.jpg\"\n'd/b.jpg'", "  a.jpg \nd/b.jpg\t",
        "a.jpg,\nd/b.jpg,\n,\n", "file_name,label\na.jpg,3\nd/b.jpg,7", ",path\n0,a.jpg\n1,d/b.jpg",
        "path\na.jpg\npath\nd/b.jpg", "a.jpg 3\nd/b.jpg 7", "0\na.jpg\nd/b.jpg", ",0\n0,a.jpg\n1,d/b.jpg",
        "\"\",\"x\"\n\"1\",\"a.jpg\"\n\"2\",\"d/b.jpg\"",
        "file_id,class_name,file_name\n1,cat,a.jpg\n2,dog,d/b.jpg",
        "image_id,image_name\n1,a.jpg\n2,d/b.jpg"}) {
    CAPTURE(text);
    CHECK(parsed(text) == "a.jpg|d/b.jpg|");
  }
  CHECK(parsed(std::string("\xff\xfe"
                           "c\0a\0f\0\xe9\0\r\0\n\0",
                           14)) == "caf\xc3\xa9|");
}

TEST_CASE("weights read the same however they were saved") {
  for (const char* text :
       {"a.jpg,0.5\nd/b.jpg,2", "a.jpg;0,5\nd/b.jpg;2", "a.jpg\t5e-1\nd/b.jpg\t+2", "a.jpg , 0.5\nd/b.jpg, 2",
        "0,1\na.jpg,0.5\nd/b.jpg,2", ",0,1\n0,a.jpg,0.5\n1,d/b.jpg,2", "\"a.jpg\",\"0.5\"\n\"d/b.jpg\";2",
        "sep=;\nPATH;Weight\na.jpg;0,5\nd/b.jpg;2;", "weight\tfile\n.5\ta.jpg\n2\td/b.jpg",
        "uri,w\na.jpg,0.5\nd/b.jpg,2",
        "Losses of run 7\nid,image path,label,loss\n1,a.jpg,9,0.5\n2,\"d/b.jpg\",9,2",
        "path,weight\na.jpg,\"0,5\"\nd/b.jpg,2.0"}) {
    CAPTURE(text);
    CHECK(parsed(text) == "a.jpg=0.5|d/b.jpg=2|");
  }
  CHECK(parsed("a.jpg\nd/b.jpg,2") == "a.jpg|d/b.jpg=2|");
}

TEST_CASE("a name that looks like syntax is still a name") {
  for (const std::string name : {"x,1", "p,q.jpg", " lead", "#tag", "\"q", "file", "my file 2", "it's",
                                 "\xff\x01", "gone.jpg", "gone 2.jpg", "f12", "validation", "n0144 1"}) {
    CHECK(parsed(name + "\na.jpg") == name + "|a.jpg|");
    CHECK(parsed("a.jpg,2\n" + name) == "a.jpg=2|" + name + "|");
  }
  CHECK(parsed("p,q.jpg,3\nx,1,4\n\"a\"\"b\",5") == "p,q.jpg=3|x,1=4|a\"b=5|");
}

TEST_CASE("a bad line is named by its number") {
  for (const char* bad : {"a.jpg,heavy", "a.jpg,-1", "a.jpg,nan", "a.jpg,1e99", "\"a.jpg", "\"a.jpg\"x",
                          "0.5,a.jpg", "a.jpg,3,0.5", "\"\",1"}) {
    CAPTURE(bad);
    CHECK(parsed(std::string("d/b.jpg,1\r\n\r\n") + bad).starts_with("line 3: "));
  }
  CHECK(parsed("path,weight\np,q.jpg,3").starts_with("line 2: it has 3 fields"));
  CHECK(parsed(std::string("a.jpg\nb\0c", 9)).starts_with("line 2 has a zero byte"));
  CHECK(parsed("a.jpg\n" + std::string(100'000, 'x')).starts_with("line 2 is too long"));
}

TEST_CASE("any bytes come back from their printable form") {
  for (const std::string bytes : {"plain", "\\x41", "a\nb\xff\\", "caf\xc3\xa9"})
    CHECK(from_printable(printable(bytes)) == bytes);
}

}  // namespace
}  // namespace cistern::daemon
