#include "layout_picture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <set>
#include <span>
#include <utility>

namespace lanewise::cli {
namespace {

constexpr std::int64_t most_cells = std::int64_t{1} << 14;
constexpr std::int64_t most_holders = std::int64_t{1} << 20;
constexpr int bank_count = 32;
constexpr int bank_bytes = 4;
constexpr int warp_lanes = 32;
constexpr const char* grey = "#eeeeee";

using Colour = std::array<int, 3>;

std::string mixed(const Colour& from, const Colour& to, double part) {
  std::string text = "#";
  for (std::size_t i = 0; i < from.size(); ++i)
    text += fmt::format("{:02x}", from[i] + std::lround((to[i] - from[i]) * part));
  return text;
}

/// Four in a row share a hue, since they act together: 16 bytes of banks, or a quad of lanes.
std::string colour_of(std::int64_t bank_or_thread) {
  constexpr std::array<Colour, 8> hues{{{100, 165, 235},
                                        {250, 160, 70},
                                        {105, 195, 105},
                                        {240, 120, 125},
                                        {175, 140, 230},
                                        {235, 210, 60},
                                        {70, 200, 200},
                                        {190, 155, 130}}};
  const auto index = static_cast<std::size_t>(bank_or_thread);
  return mixed(hues[index / 4 % hues.size()], {255, 255, 255},
               0.2 * static_cast<double>(index % 4));
}

Grid::Axis axis_of(std::string name, const Layout& mode) {
  const std::int64_t runs = mode.mode(mode.rank() - 1).size();
  return {.name = std::move(name),
          .extent = static_cast<std::size_t>(mode.size()),
          .run = static_cast<std::size_t>(mode.size() / runs)};
}

Grid empty_grid(const LayoutResult& result) {
  const Layout& layout = result.layout;
  const std::string title = to_string(result);
  if (layout.size() > most_cells) {
    throw Error(ErrorKind::argument,
                fmt::format("{} has {} cells, but --svg draws at most {}; try a slice of it", title,
                            layout.size(), most_cells));
  }
  if (layout.rank() == 1)
    return {.title = title, .rows = {"", 1}, .columns = axis_of("mode 0", layout.mode(0))};
  std::vector<Layout> rest = layout.modes();
  rest.erase(rest.begin());
  return {.title = title,
          .rows = axis_of("mode 0", layout.mode(0)),
          .columns = rest.size() == 1 ? axis_of("mode 1", rest[0])
                                      : axis_of(fmt::format("modes 1 to {}", rest.size()),
                                                Layout::of_modes(rest))};
}

std::vector<std::int64_t> offsets_of(const LayoutResult& result) {
  std::vector<std::int64_t> offsets(static_cast<std::size_t>(result.layout.size()));
  std::ranges::generate(offsets,
                        [&, index = std::int64_t{0}]() mutable { return result(index++); });
  return offsets;
}

/// Counts in slots, each a word or a wider element, since a byte address could overflow.
class Banks {
 public:
  explicit Banks(int element_bytes)
      : width_(std::max(1, element_bytes / bank_bytes)),
        shift_(std::countr_zero(static_cast<unsigned>(std::max(1, bank_bytes / element_bytes)))) {}

  /// How many banks an element covers.
  [[nodiscard]] int width() const { return width_; }
  /// Wide accesses are served half or a quarter of a warp at a time.
  [[nodiscard]] std::size_t lanes() const { return static_cast<std::size_t>(warp_lanes / width_); }

  [[nodiscard]] int first(std::int64_t offset) const {
    return static_cast<int>(slot(offset) & (bank_count / width_ - 1)) * width_;
  }

  [[nodiscard]] Grid::Cell cell(int bank) const {
    return {.lines = {width_ == 1 ? std::to_string(bank)
                                  : fmt::format("{}-{}", bank, bank + width_ - 1)},
            .fill = colour_of(bank)};
  }

  /// The most distinct words asked of one bank at once, when each lane takes one of `offsets`.
  [[nodiscard]] std::size_t ways(std::span<const std::int64_t> offsets) const {
    std::size_t most = 0;
    for (std::size_t from = 0; from < offsets.size(); from += lanes()) {
      std::array<std::set<std::int64_t>, bank_count> asked;
      for (const std::int64_t offset :
           offsets.subspan(from, std::min(lanes(), offsets.size() - from))) {
        std::set<std::int64_t>& slots = asked[static_cast<std::size_t>(first(offset))];
        slots.insert(slot(offset));
        most = std::max(most, slots.size());
      }
    }
    return most;
  }

 private:
  [[nodiscard]] std::int64_t slot(std::int64_t offset) const { return offset >> shift_; }

  int width_;
  int shift_;
};

Grid::Cell ways_cell(std::string text, bool conflicts) {
  return {.lines = {std::move(text)}, .fill = conflicts ? "#ff8a80" : grey, .outlined = conflicts};
}

Grid empty_tile(const LayoutResult& result, std::string_view tile) {
  const auto extent = [&](std::string_view text) {
    std::int64_t value = 0;
    const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
    if (problem == std::errc::invalid_argument || end != text.end() || text.starts_with('-') ||
        (problem == std::errc() && value == 0)) {
      throw Error(ErrorKind::argument,
                  fmt::format("--tile takes rows and columns, such as 16x8, not '{}'", tile));
    }
    return problem == std::errc() ? value : most_cells + 1;
  };
  const std::size_t cross = tile.find('x');
  const std::int64_t rows = extent(tile.substr(0, cross));
  const std::int64_t columns = extent(cross == tile.npos ? "" : tile.substr(cross + 1));
  if (rows > most_cells / columns) {
    throw Error(
        ErrorKind::argument,
        fmt::format("a {} tile has too many cells; --svg draws at most {}", tile, most_cells));
  }
  return {.title = fmt::format("[{}, {}] as (thread,value) {}", rows, columns, to_string(result)),
          .rows = {"row", static_cast<std::size_t>(rows)},
          .columns = {"column", static_cast<std::size_t>(columns)}};
}

struct Holders {
  std::int64_t count = 0;
  std::int64_t thread = 0;  ///< The lowest.
  std::int64_t value = 0;
};

std::vector<Holders> holders_of(const LayoutResult& result, const Grid& tile) {
  const Layout& layout = result.layout;
  if (layout.rank() != 2) {
    throw Error(ErrorKind::argument,
                fmt::format("--tile needs two modes, (thread,value), but {} has {}",
                            to_string(result), layout.rank()));
  }
  if (layout.size() > most_holders) {
    throw Error(ErrorKind::argument,
                fmt::format("{} has {} (thread,value) pairs, but --tile takes at most {}",
                            to_string(result), layout.size(), most_holders));
  }
  std::vector<Holders> elements(tile.rows.extent * tile.columns.extent);
  const std::int64_t threads = layout.mode(0).size();
  const std::int64_t values = layout.size() / threads;
  for (std::int64_t thread = 0; thread < threads; ++thread) {
    for (std::int64_t value = 0; value < values; ++value) {
      const std::int64_t index = result(thread + threads * value);
      if (index < 0 || index >= std::ssize(elements)) {
        throw Error(
            ErrorKind::argument,
            fmt::format("T{} V{} holds element {}, but a {}x{} tile has elements 0 to {}", thread,
                        value, index, tile.rows.extent, tile.columns.extent, elements.size() - 1));
      }
      Holders& holders = elements[static_cast<std::size_t>(index)];
      if (holders.count++ == 0) holders = {.count = 1, .thread = thread, .value = value};
    }
  }
  return elements;
}

}  // namespace

Grid offset_picture(const LayoutResult& result) {
  Grid grid = empty_grid(result);
  const std::vector<std::int64_t> offsets = offsets_of(result);
  const auto lowest = static_cast<double>(std::ranges::min(offsets));
  const double range = std::max(1.0, static_cast<double>(std::ranges::max(offsets)) - lowest);
  constexpr Colour low{255, 247, 200};
  constexpr Colour middle{150, 215, 185};
  constexpr Colour high{105, 160, 230};
  for (const std::int64_t offset : offsets) {
    const double part = 2 * (static_cast<double>(offset) - lowest) / range;
    grid.cells.push_back(
        {.lines = {std::to_string(offset)},
         .fill = part < 1 ? mixed(low, middle, part) : mixed(middle, high, part - 1)});
  }
  return grid;
}

Grid bank_picture(const LayoutResult& result, int element_bytes) {
  Grid grid = empty_grid(result);
  grid.title += fmt::format(", banks of {}-byte elements", element_bytes);
  const Banks banks(element_bytes);
  const std::vector<std::int64_t> offsets = offsets_of(result);
  for (const std::int64_t offset : offsets) grid.cells.push_back(banks.cell(banks.first(offset)));

  Grid::Key key{.samples = {}, .meaning = "bank"};
  for (int bank = 0; bank < bank_count; bank += banks.width())
    key.samples.push_back(banks.cell(bank));
  grid.legend.push_back(key);
  // A column of one cell cannot conflict, and saying so would seem to clear the row.
  if (grid.rows.extent == 1) return grid;

  grid.footer_name = "ways";
  for (std::size_t from = 0; from < offsets.size(); from += grid.rows.extent) {
    const std::size_t ways = banks.ways(std::span(offsets).subspan(from, grid.rows.extent));
    grid.footer.push_back(ways_cell(std::to_string(ways), ways > 1));
  }
  grid.legend.push_back(
      {{ways_cell("1", false)},
       fmt::format("no conflict when lanes read down the column, up to {} at once",
                   banks.lanes())});
  grid.legend.push_back({{ways_cell("n", true)}, "a conflict: one bank serves n different words"});
  return grid;
}

Grid thread_picture(const LayoutResult& result, std::string_view tile) {
  Grid grid = empty_tile(result, tile);
  const std::vector<Holders> elements = holders_of(result, grid);
  const Grid::Cell unheld{.lines = {"-"}, .fill = grey};
  for (const auto& [count, thread, value] : elements) {
    Grid::Cell cell{.lines = {fmt::format("T{} V{}", thread, value)},
                    .fill = colour_of(thread),
                    .outlined = count > 1};
    if (count > 1) cell.lines.push_back(fmt::format("+{}", count - 1));
    grid.cells.push_back(count == 0 ? unheld : cell);
  }
  if (std::ranges::max(elements, {}, &Holders::count).count > 1) {
    grid.legend.push_back({{{.lines = {"+n"}, .fill = "white", .outlined = true}},
                           "another n (thread,value) pairs hold a copy"});
  }
  if (std::ranges::min(elements, {}, &Holders::count).count == 0)
    grid.legend.push_back({{unheld}, "no thread holds it"});
  return grid;
}

}  // namespace lanewise::cli
