#include "layout_expression.hpp"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <map>
#include <utility>
#include <vector>

namespace lanewise::cli {
namespace {

constexpr int deepest_nesting = 64;

using Unary = Layout (*)(const Layout&);
using Binary = Layout (*)(const Layout&, const Layout&);

const std::map<std::string_view, Unary>& unary_functions() {
  static const std::map<std::string_view, Unary> functions{{"coalesce", coalesce},
                                                           {"flatten", flatten},
                                                           {"left_inverse", left_inverse},
                                                           {"right_inverse", right_inverse}};
  return functions;
}

const std::map<std::string_view, Binary>& binary_functions() {
  static const std::map<std::string_view, Binary> functions{{"blocked_product", blocked_product},
                                                            {"composition", composition},
                                                            {"logical_divide", logical_divide},
                                                            {"logical_product", logical_product},
                                                            {"raked_product", raked_product}};
  return functions;
}

/// Recursive descent. CuTe's printed `_8` is read as 8, and a shape alone as column-major.
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  LayoutResult whole() {
    const LayoutResult result = outermost();
    if (!peek().empty()) reject("expected the end");
    return result;
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const {
    constexpr std::size_t context = 60;
    const std::size_t from = at_ > context ? at_ - context : 0;
    throw Error(ErrorKind::argument,
                fmt::format("{}:\n  {}\n  {:>{}}", problem, text_.substr(from, 2 * context), '^',
                            at_ - from + 1));
  }

  std::string_view peek() {
    while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
    return text_.substr(at_);
  }

  bool accept(std::string_view token) {
    if (!peek().starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) reject(fmt::format("expected '{}'", token));
  }

  void open(std::string_view bracket = "(") {
    expect(bracket);
    if (++depth_ > deepest_nesting)
      reject(fmt::format("nested more than {} deep", deepest_nesting));
  }

  void close(std::string_view bracket = ")") {
    expect(bracket);
    --depth_;
  }

  template <class Integer = std::int64_t>
  Integer integer() {
    accept("_");
    const std::string_view rest = peek();
    Integer value = 0;
    const auto [end, problem] = std::from_chars(rest.begin(), rest.end(), value);
    if (problem == std::errc::result_out_of_range || std::cmp_equal(value, all))
      reject("this number is too large");
    if (problem != std::errc()) reject("expected a number");
    at_ += static_cast<std::size_t>(end - rest.begin());
    return value;
  }

  IntTuple tuple(bool allow_all = false) {
    const std::string_view rest = peek();
    const bool has_digit =
        rest.size() > 1 && std::isdigit(static_cast<unsigned char>(rest[1])) != 0;
    if (allow_all && !has_digit && accept("_")) return all;
    if (!rest.starts_with('(')) return integer();
    open();
    std::vector<IntTuple> modes{tuple(allow_all)};
    while (accept(",")) modes.push_back(tuple(allow_all));
    close();
    return IntTuple(modes);
  }

  /// `<a, b>`, or a shape whose extents each stand for a contiguous tile.
  std::vector<Layout> tiler() {
    std::vector<Layout> modes;
    if (!peek().starts_with('<')) {
      const IntTuple shape = tuple();
      for (int i = 0; i < shape.rank(); ++i) modes.push_back(Layout::column_major(shape[i]));
      return modes;
    }
    open("<");
    modes.push_back(layout());
    while (accept(",")) modes.push_back(layout());
    close(">");
    return modes;
  }

  Layout layout() {
    const std::string_view rest = peek();
    if (rest.empty() || std::isalpha(static_cast<unsigned char>(rest[0])) == 0) {
      const IntTuple shape = tuple();
      return accept(":") ? Layout(shape, tuple()) : Layout::column_major(shape);
    }
    const std::string_view name = rest.substr(0, rest.find_first_of("( \t\n"));
    const auto unary = unary_functions().find(name);
    const auto binary = binary_functions().find(name);
    const bool is_unary = unary != unary_functions().end();
    if (!is_unary && binary == binary_functions().end() && name != "complement" &&
        name != "zipped_divide") {
      reject("unknown function; see lanewise layout --help");
    }
    at_ += name.size();
    open();
    Layout result = layout();
    if (is_unary) {
      result = unary->second(result);
    } else if (name == "complement") {
      result = accept(",") ? complement(result, integer()) : complement(result);
    } else {
      expect(",");
      result = name == "zipped_divide" ? zipped_divide(result, tiler())
                                       : binary->second(result, layout());
    }
    close();
    return result;
  }

  /// A slice or a swizzle is not a plain layout, so nothing else can be applied to it.
  LayoutResult outermost() {
    std::optional<Swizzle> swizzle;
    if (accept("Sw")) {
      expect("<");
      const int bits = integer<int>();
      expect(",");
      const int base = integer<int>();
      expect(",");
      swizzle.emplace(bits, base, integer<int>());
      expect(">");
      expect("o");
    }
    if (!accept("slice")) return {.layout = layout(), .swizzle = swizzle};
    open();
    const Layout source = layout();
    expect(",");
    const LayoutSlice part = slice(source, tuple(true));
    close();
    return {.layout = part.layout, .offset = part.offset, .swizzle = swizzle};
  }

  std::string_view text_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

std::string to_string(const LayoutResult& result) {
  return (result.swizzle ? to_string(*result.swizzle) + " o " : "") +
         (result.offset != 0 ? fmt::format("{} + ", result.offset) : "") + to_string(result.layout);
}

LayoutResult evaluate_layout(std::string_view expression) { return Parser(expression).whole(); }

}  // namespace lanewise::cli
