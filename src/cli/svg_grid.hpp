#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace lanewise::cli {

/// A captioned table of coloured cells. Its text is plain, and is escaped when drawn.
struct Grid {
  struct Cell {
    std::vector<std::string> lines;
    std::string fill;
    bool outlined = false;
  };
  struct Axis {
    std::string name;  ///< Rows without one are not numbered.
    std::size_t extent;
    /// A rule is drawn between runs of this many cells.
    std::size_t run = 1;
  };
  /// A line under the grid: sample cells, then what they mean.
  struct Key {
    std::vector<Cell> samples;
    std::string meaning;
  };

  std::string title;
  Axis rows;
  Axis columns;
  std::vector<Cell> cells{};  ///< Column-major.
  /// If there are any, one under each column.
  std::vector<Cell> footer{};
  std::string footer_name{};
  std::vector<Key> legend{};
};

std::string to_svg(const Grid& grid);

}  // namespace lanewise::cli
