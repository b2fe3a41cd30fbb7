#include "svg_grid.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <string_view>
#include <utility>

namespace lanewise::cli {
namespace {

constexpr std::size_t margin = 12;
constexpr std::size_t gap = 6;
constexpr std::size_t line_height = 12;
constexpr std::size_t font_size = 11;
constexpr std::size_t title_font_size = 14;

/// The viewer chooses the font, so only a monospace one has a width that is known here.
std::size_t text_width(std::string_view text, std::size_t size = font_size) {
  return (text.size() * size * 62 + 99) / 100;
}

std::size_t index_width(const Grid::Axis& axis) {
  return text_width(std::to_string(axis.extent - 1));
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    result += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  }
  return result;
}

struct Size {
  std::size_t width = 0;
  std::size_t height = 0;
};

/// The one size that holds any of `cells`.
Size fitted(const std::vector<Grid::Cell>& cells, Size size) {
  for (const Grid::Cell& cell : cells) {
    size.height = std::max(size.height, cell.lines.size() * (line_height + 2) + gap);
    for (const std::string& line : cell.lines)
      size.width = std::max(size.width, text_width(line) + (line.size() > 2 ? 2 * gap : gap));
  }
  return size;
}

/// Grows to hold what is drawn on it. Text is placed by the middle of its height.
class Canvas {
 public:
  void centred(std::size_t x, std::size_t y, std::string_view text) {
    add(R"(<text x="{}" y="{}">{}</text>)", x, y + to_baseline, escaped(text));
  }

  void caption(std::size_t x, std::size_t y, std::string_view text, std::size_t size = font_size) {
    add(R"(<text x="{}" y="{}" text-anchor="start" font-size="{}">{}</text>)"
        "\n",
        x, y + to_baseline, size, escaped(text));
    reach(x + text_width(text, size), y + size / 2);
  }

  /// Reads upwards, and ends at `top`.
  void upright_caption(std::size_t x, std::size_t top, std::string_view text) {
    add(R"x(<text transform="translate({} {}) rotate(-90)" text-anchor="end">{}</text>)x"
        "\n",
        x + to_baseline, top, escaped(text));
    reach(x, top + text_width(text));
  }

  void cell(std::size_t x, std::size_t y, Size size, const Grid::Cell& content) {
    // White shows between cells, and an outline stays inside its own.
    const std::size_t inset = content.outlined ? 1 : 0;
    add(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"{}/>)", x + inset, y + inset,
        size.width - 1 - 2 * inset, size.height - 1 - 2 * inset, content.fill,
        content.outlined ? R"( stroke="#222" stroke-width="1.5")" : "");
    std::size_t middle = y + (size.height + line_height - content.lines.size() * line_height) / 2;
    for (const std::string& line : content.lines) {
      centred(x + (size.width - 1) / 2, middle - 1, line);
      middle += line_height;
    }
    body_ += '\n';
    reach(x + size.width, y + size.height);
  }

  void rule(std::size_t x, std::size_t y, Size length) {
    add(R"(<path d="M{}.5 {}.5l{} {}" stroke="#222"/>)"
        "\n",
        x - 1, y - 1, length.width, length.height);
  }

  void begin_faint() { body_ += "<g fill=\"#666\">\n"; }
  void end_faint() { body_ += "\n</g>\n"; }

  [[nodiscard]] std::string document(std::string_view title) const {
    // Without a background of its own, the text would vanish on a dark page.
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} {1}" width="{0}" height="{1}" )"
        R"(font-family="monospace" font-size="{2}" text-anchor="middle">)"
        "\n<title>{3}</title>\n"
        R"(<rect width="{0}" height="{1}" fill="white"/>)"
        "\n{4}</svg>\n",
        used_.width + margin, used_.height + margin, font_size, escaped(title), body_);
  }

 private:
  static constexpr std::size_t to_baseline = 4;

  template <class... Arguments>
  void add(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    fmt::format_to(std::back_inserter(body_), format, std::forward<Arguments>(arguments)...);
  }

  void reach(std::size_t x, std::size_t y) {
    used_ = {.width = std::max(used_.width, x), .height = std::max(used_.height, y)};
  }

  std::string body_;
  Size used_;
};

void draw_legend(Canvas& canvas, const std::vector<Grid::Key>& legend, std::size_t left,
                 std::size_t y) {
  for (const Grid::Key& key : legend) {
    const Size size = fitted(key.samples, {.width = 20, .height = line_height + gap});
    std::size_t x = left;
    for (const Grid::Cell& sample : key.samples) {
      canvas.cell(x, y, size, sample);
      x += size.width;
    }
    canvas.caption(x + gap, y + size.height / 2 - 1, key.meaning);
    y += size.height + gap;
  }
}

}  // namespace

std::string to_svg(const Grid& grid) {
  const Grid::Axis& rows = grid.rows;
  const Grid::Axis& columns = grid.columns;
  const Size least{.width = std::max<std::size_t>(20, index_width(columns) + gap), .height = 22};
  const Size cell = fitted(grid.footer, fitted(grid.cells, least));
  const Size whole{.width = columns.extent * cell.width, .height = rows.extent * cell.height};
  const std::size_t left =
      margin + gap + std::max(line_height + gap + index_width(rows), text_width(grid.footer_name));
  const std::size_t top = margin + title_font_size + 2 * (gap + line_height) + gap;

  Canvas canvas;
  canvas.caption(margin, margin + title_font_size / 2, grid.title, title_font_size);
  canvas.begin_faint();
  canvas.caption(left, top - 2 * line_height - 1, columns.name);
  canvas.upright_caption(margin + line_height / 2, top, rows.name);
  for (std::size_t column = 0; column < columns.extent; ++column)
    canvas.centred(left + column * cell.width + cell.width / 2, top - 9, std::to_string(column));
  for (std::size_t row = 0; !rows.name.empty() && row < rows.extent; ++row) {
    const std::string index = std::to_string(row);
    canvas.centred(left - gap - text_width(index) / 2,
                   top + row * cell.height + cell.height / 2 - 1, index);
  }
  canvas.end_faint();

  for (std::size_t i = 0; i < grid.cells.size(); ++i) {
    canvas.cell(left + i / rows.extent * cell.width, top + i % rows.extent * cell.height, cell,
                grid.cells[i]);
  }
  for (std::size_t row = rows.run; rows.run > 1 && row < rows.extent; row += rows.run)
    canvas.rule(left, top + row * cell.height, {.width = whole.width});
  for (std::size_t at = columns.run; columns.run > 1 && at < columns.extent; at += columns.run)
    canvas.rule(left + at * cell.width, top, {.height = whole.height});

  std::size_t y = top + whole.height + gap;
  if (!grid.footer.empty()) {
    canvas.caption(left - gap - text_width(grid.footer_name), y + cell.height / 2 - 1,
                   grid.footer_name);
    for (std::size_t column = 0; column < grid.footer.size(); ++column)
      canvas.cell(left + column * cell.width, y, cell, grid.footer[column]);
    y += cell.height + gap;
  }
  draw_legend(canvas, grid.legend, left, y + gap);
  return canvas.document(grid.title);
}

}  // namespace lanewise::cli
