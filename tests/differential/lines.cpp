#include "differential/lines.hpp"

#include <algorithm>
#include <numeric>

namespace lanewise::test::differential {
namespace {

bool is_nan(const Number& x) { return std::isnan(x.value); }

/// NaN is the greatest, and the lower position wins a tie.
std::vector<std::size_t> sorted_places(const Line& line, bool descends) {
  std::vector<std::size_t> places(line.size());
  std::iota(places.begin(), places.end(), 0);
  const auto key = [&](std::size_t i) {
    const long double sign = descends ? -1 : 1;
    return is_nan(line[i]) ? std::tuple(sign, 0.0L, i) : std::tuple(0.0L, sign * line[i].value, i);
  };
  std::ranges::sort(places, {}, key);
  return places;
}

Line by_order(const Statement& s, const Line& line) {
  Line result(line.size(), unknown);
  if (!std::ranges::all_of(line, &Number::is_exact)) return result;
  const std::vector<std::size_t> places =
      sorted_places(line, s.is_reversed || s.verb == Verb::argmax);
  for (std::size_t i = 0; i < line.size(); ++i)
    result[i] =
        s.verb == Verb::sort_values ? line[places[i]] : Number{static_cast<long double>(places[i])};
  if (s.verb != Verb::argmax) return result;
  const auto best = std::ranges::find_if(places, [&](std::size_t i) { return !is_nan(line[i]); });
  return {{best == places.end() ? 0 : static_cast<long double>(*best)}};
}

}  // namespace

Line along_line(const Statement& s, DType type, std::vector<Line> inputs) {
  if (s.verb < Verb::cumsum || s.verb > Verb::recurrence) return by_order(s, inputs[0]);
  for (Line& line : inputs) {
    if (s.is_reversed) std::ranges::reverse(line);
  }
  const Line& terms = inputs.back();
  Line result{terms[0]};
  for (std::size_t i = 1; i < terms.size(); ++i) {
    if (s.verb == Verb::cumsum) {
      result.push_back(total(std::span(terms).first(i + 1), type));
    } else if (s.verb == Verb::running_max) {
      result.push_back(applied_to(Elementwise::max, type, {result.back(), terms[i]}));
    } else {
      const Number kept = applied_to(Elementwise::multiply, type, {result.back(), inputs[0][i]});
      result.push_back(applied_to(Elementwise::add, type, {kept, terms[i]}));
    }
  }
  if (s.is_reversed) std::ranges::reverse(result);
  return result;
}

Number after_atomics(Elementwise function, const Line& terms, DType type) {
  if (function != Elementwise::add) {
    if (is_half(type) && std::ranges::any_of(terms, is_nan)) return unknown;
    Number best = terms[0];
    for (const Number& term : terms) best = applied_to(function, type, {best, term});
    // Either zero may be left.
    return is_half(type) && best.value == 0 ? Number{0, best.error + 1e-50} : best;
  }
  Number sum = total(terms, type);
  if (!is_half(type)) return sum;
  if (terms.size() == 2) return applied(function, type, terms);
  double size = 0;
  for (const Number& term : terms)
    size += std::isfinite(term.value) ? std::abs(static_cast<double>(term.value)) + term.error : 0;
  // Each addition rounds, and a sum that stops growing loses no more than its terms.
  const double growth =
      std::expm1(static_cast<double>(terms.size()) * (type == f16 ? 0x1p-11 : 0x1p-8));
  if (size * (1 + growth) > 6e4) return unknown;
  if (std::isfinite(sum.value)) sum.error += size * growth + 1e-7;
  return sum;
}

}  // namespace lanewise::test::differential
