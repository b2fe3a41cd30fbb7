#include "runtime/files.hpp"
#include "support/errors.hpp"
#include "support/tool.hpp"

#include <lanewise/dsl/mma.hpp>

#include <map>
#include <set>
#include <sstream>

namespace lanewise::test {
namespace {

using Labels = std::vector<std::string>;

struct Cell {
  std::string label;  ///< Its lines, joined by spaces.
  std::string fill;
  bool outlined;
};

std::string attribute(const std::string& element, const std::string& name) {
  const std::size_t from = element.find(' ' + name + "=\"") + name.size() + 3;
  return element.substr(from, element.find('"', from) - from);
}

/// Cells are found by where they are drawn. The footer and the legend follow the grid's rows.
struct Picture {
  explicit Picture(const std::string& arguments) {
    const detail::TemporaryFolder folder;
    const std::filesystem::path file = folder.path() / "picture.svg";
    const Outcome outcome = shell("\"$LANEWISE\" layout " + arguments + " --svg " + file.string());
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    printed = outcome.output;
    svg = detail::read_file(file).value_or("");

    std::map<int, std::map<int, Cell>> placed;
    std::istringstream lines(svg);
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with("<rect x=")) continue;
      Cell cell{
          .label = "", .fill = attribute(line, "fill"), .outlined = contains(line, {"stroke"})};
      for (std::size_t end = line.find("</text>"); end != line.npos;
           end = line.find("</text>", end + 1)) {
        const std::size_t from = line.rfind('>', end) + 1;
        cell.label += (cell.label.empty() ? "" : " ") + line.substr(from, end - from);
      }
      const int inset = cell.outlined ? 1 : 0;
      placed[std::stoi(attribute(line, "y")) - inset][std::stoi(attribute(line, "x"))] = cell;
    }
    for (const auto& [y, row] : placed) {
      cells.emplace_back();
      for (const auto& [x, cell] : row) cells.back().push_back(cell);
    }
  }

  [[nodiscard]] Labels row(std::size_t index) const {
    Labels labels;
    for (const Cell& cell : cells.at(index)) labels.push_back(cell.label);
    return labels;
  }

  std::string printed;
  std::string svg;
  std::vector<std::vector<Cell>> cells;
};

TEST(LayoutSvg, ModeZeroRunsDownAndTheRestAcross) {
  const Picture nested("'(2,(2,3)):(6,(3,1))'");
  ASSERT_EQ(nested.cells.size(), 2U);
  EXPECT_EQ(nested.row(0), (Labels{"0", "3", "1", "4", "2", "5"}));
  EXPECT_EQ(nested.row(1), (Labels{"6", "9", "7", "10", "8", "11"}));
  EXPECT_TRUE(contains(nested.svg, {">(2,(2,3)):(6,(3,1))</text>", ">mode 0<", ">mode 1<"}));

  const Picture flat("'(2,2,3):(6,3,1)'");
  EXPECT_EQ(flat.row(1), nested.row(1));
  EXPECT_TRUE(contains(flat.svg, {">modes 1 to 2<"}));
}

TEST(LayoutSvg, OneModeIsARowAndTheTextIsStillPrinted) {
  const Picture picture("'slice((4,6):(-6,1), (_,2))' --offsets");
  ASSERT_EQ(picture.cells.size(), 1U);
  EXPECT_EQ(picture.row(0), (Labels{"2", "-4", "-10", "-16"}));
  EXPECT_EQ(picture.printed, "2 + (4):(-6)\n2 -4 -10 -16\n");
}

TEST(LayoutSvg, ColourFollowsTheOffset) {
  const Picture picture("'(2,2):(0,1)'");
  EXPECT_EQ(picture.cells.at(0).at(1).fill, picture.cells.at(1).at(1).fill);
  EXPECT_NE(picture.cells.at(0).at(0).fill, picture.cells.at(0).at(1).fill);
}

TEST(LayoutSvg, TextIsEscaped) {
  const Picture picture("'Sw<1,0,1> o 4:1'");
  EXPECT_EQ(picture.row(0), (Labels{"0", "1", "3", "2"}));
  EXPECT_TRUE(contains(picture.svg,
                       {"<title>Sw&lt;1,0,1&gt; o 4:1</title>", ">Sw&lt;1,0,1&gt; o 4:1</text>"}));
  EXPECT_FALSE(contains(picture.svg, {"Sw<"}));
}

TEST(LayoutSvg, ASwizzleSpreadsEachColumnOverTheBanks) {
  const Picture plain("'(8,64):(64,1)' --banks 2");
  const Picture swizzled("'Sw<3,3,3> o (8,64):(64,1)' --banks 2");
  const std::vector<Cell>& legend = swizzled.cells.at(9);
  std::set<std::string> colours;
  for (const Cell& cell : legend) colours.insert(cell.fill);
  ASSERT_EQ(colours.size(), 32U);
  for (std::size_t row = 0; row < 8; ++row) {
    for (std::size_t column = 0; column < 64; ++column) {
      const std::size_t bank = (column / 2) ^ (4 * row);
      EXPECT_EQ(plain.cells.at(row).at(column).label, std::to_string(column / 2));
      EXPECT_EQ(swizzled.cells.at(row).at(column).label, std::to_string(bank));
      EXPECT_EQ(swizzled.cells.at(row).at(column).fill, legend[bank].fill);
    }
  }
  EXPECT_EQ(plain.row(8), Labels(64, "8"));
  EXPECT_EQ(swizzled.row(8), Labels(64, "1"));
  EXPECT_TRUE(plain.cells.at(8).at(0).outlined);
  EXPECT_FALSE(swizzled.cells.at(8).at(0).outlined);
}

TEST(LayoutSvg, BanksFollowTheElementSize) {
  EXPECT_EQ(Picture("4:3 --banks 1").row(0), (Labels{"0", "0", "1", "2"}));
  EXPECT_EQ(Picture("3:-1 --banks 2").row(0), (Labels{"0", "31", "31"}));
  EXPECT_EQ(Picture("3:17 --banks 4").row(0), (Labels{"0", "17", "2"}));
  EXPECT_EQ(Picture("3:15 --banks 8").row(0), (Labels{"0-1", "30-31", "28-29"}));
  EXPECT_EQ(Picture("2:9223372036854775805 --banks 16").row(0), (Labels{"0-3", "20-23"}));
}

TEST(LayoutSvg, OnlyDifferentWordsReadAtOnceConflict) {
  EXPECT_EQ(Picture("'(32,1):(0,0)' --banks 4").row(32), Labels{"1"});
  EXPECT_EQ(Picture("'(32,1):(1,0)' --banks 1").row(32), Labels{"1"});
  EXPECT_EQ(Picture("'(40,1):(1,0)' --banks 4").row(40), Labels{"1"});
  EXPECT_EQ(Picture("'(32,1):(2,0)' --banks 4").row(32), Labels{"2"});
  EXPECT_EQ(Picture("'(32,1):(1,0)' --banks 16").row(32), Labels{"1"});
  EXPECT_EQ(Picture("'(32,1):(8,0)' --banks 16").row(32), Labels{"8"});
}

TEST(LayoutSvg, ThreadsAreWhereTheTileLayoutPutsThem) {
  const TileLayout layout = warp::mma_layout({16, 8});
  const Picture picture("'" + to_string(layout.thread_value()) + "' --tile 16x8");
  ASSERT_EQ(picture.cells.size(), 16U);
  EXPECT_TRUE(contains(picture.svg, {">" + to_string(layout) + "</text>"}));
  std::set<std::string> colours;
  for (int thread = 0; thread < 32; ++thread) {
    for (int value = 0; value < 4; ++value) {
      const auto along = [&](int axis) {
        return static_cast<std::size_t>(layout.thread_coordinate(thread, axis) +
                                        layout.value_coordinate(value, axis));
      };
      const Cell& cell = picture.cells.at(along(0)).at(along(1));
      EXPECT_EQ(cell.label, detail::text('T', thread, " V", value));
      EXPECT_EQ(colours.insert(cell.fill).second, value == 0);
    }
  }
}

TEST(LayoutSvg, CopiesAndGapsAreMarked) {
  const Picture picture("'(2,2):(1,1)' --tile 1x4");
  EXPECT_EQ(picture.row(0), (Labels{"T0 V0", "T0 V1 +1", "T1 V1", "-"}));
  EXPECT_FALSE(picture.cells.at(0).at(0).outlined);
  EXPECT_TRUE(picture.cells.at(0).at(1).outlined);
  EXPECT_TRUE(contains(picture.svg, {"hold a copy", "no thread holds it"}));
}

TEST(LayoutSvg, TheLargestPictureIsDrawn) {
  EXPECT_EQ(Picture("'(128,128)'").row(127).back(), "16383");
  EXPECT_EQ(Picture("'(128,128)' --tile 128x128").row(127).back(), "T127 V127");
}

TEST(LayoutSvg, ARefusalSaysWhyAndLeavesTheFile) {
  const detail::TemporaryFolder folder;
  const std::filesystem::path file = folder.path() / "kept";
  ASSERT_TRUE(detail::write_file(file, "precious"));
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, std::string>>{
           {"'(4,'", "expected a number"},
           {"16385:1", "has 16385 cells, but --svg draws at most 16384"},
           {"16385:1 --banks 4", "at most 16384"},
           {"8:1 --banks 3", "3 not in {1,2,4,8,16}"},
           {"8:1 --banks 0", "0 not in"},
           {"'(4,2)' --banks 2 --tile 4x2", "excludes"},
           {"'(4,2)' --tile ''", "--tile: is empty"},
           {"'(4,2)' --tile 8", "such as 16x8, not '8'"},
           {"'(4,2)' --tile 8x0", "not '8x0'"},
           {"'(4,2)' --tile 8x-1", "not '8x-1'"},
           {"'(4,2)' --tile 2x2x2", "not '2x2x2'"},
           {"'(4,2)' --tile 129x128", "a 129x128 tile has too many cells"},
           {"'(4,2)' --tile 1x99999999999999999999", "too many cells"},
           {"8:1 --tile 4x2", "needs two modes, (thread,value), but 8:1 has 1"},
           {"'(4,2)' --tile 2x2", "T0 V1 holds element 4, but a 2x2 tile has elements 0 to 3"},
           {"'(4,2):(-1,4)' --tile 4x2", "T1 V0 holds element -1"},
           {"'(1025,1024):(0,0)' --tile 1x1", "at most 1048576"}}) {
    const Outcome outcome = shell("\"$LANEWISE\" layout " + arguments + " --svg " + file.string());
    EXPECT_GT(outcome.status, 0) << arguments;
    EXPECT_TRUE(contains(outcome.output, {message}));
    EXPECT_EQ(detail::read_file(file), "precious");
  }
}

TEST(LayoutSvg, APictureNeedsAFileThatCanBeWritten) {
  const detail::TemporaryFolder folder;
  const std::string missing = (folder.path() / "missing" / "picture.svg").string();
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, std::string>>{
           {"--banks 2", "--banks requires --svg"},
           {"--tile 4x2", "--tile requires --svg"},
           {"--svg ''", "--svg: is empty"},
           {"--svg " + missing, "cannot write " + missing + ": No such file"}}) {
    const Outcome outcome = shell("\"$LANEWISE\" layout '(4,2)' " + arguments);
    EXPECT_GT(outcome.status, 0) << arguments;
    EXPECT_TRUE(contains(outcome.output, {message}));
  }
}

TEST(LayoutSvg, TheManualShowsWhatItsCommandsDraw) {
  const std::filesystem::path docs = LANEWISE_DOCS_DIR;
  if (!std::filesystem::exists(docs)) GTEST_SKIP() << "there is no " << docs;
  const std::string manual = detail::read_file(docs / "layouts.md").value_or("");
  const std::string prompt = "$ build/bin/lanewise layout ";
  const std::string option = " --svg docs/";
  int pictures = 0;
  std::istringstream lines(manual);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t end = line.find(option);
    if (!line.starts_with(prompt) || end == line.npos) continue;
    const Picture picture(line.substr(prompt.size(), end - prompt.size()));
    const std::string name = line.substr(end + option.size());
    EXPECT_TRUE(detail::read_file(docs / name) == picture.svg) << "out of date; run\n" << line;
    EXPECT_TRUE(contains(manual, {line + '\n' + picture.printed, "](" + name + ")"}));
    ++pictures;
  }
  EXPECT_EQ(pictures, 3);
}

}  // namespace
}  // namespace lanewise::test
