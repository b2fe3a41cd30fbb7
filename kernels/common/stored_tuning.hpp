#pragma once

// The library's entries in a device's tunings. Their text is part of the tuning file's format.

#include "common/checks.hpp"

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tunings.hpp>

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <string_view>

namespace lanewise::kernels {

/// A problem's name, built without allocating.
class ProblemName {
 public:
  template <class... Values>
  explicit ProblemName(fmt::format_string<Values...> form, Values&&... values) {
    fmt::format_to(std::back_inserter(text_), form, std::forward<Values>(values)...);
  }

  [[nodiscard]] std::string_view text() const { return {text_.data(), text_.size()}; }

 private:
  fmt::memory_buffer text_;
};

/// Reads a stored winner, such as "threads=128 values=32", from left to right. With no `problem`,
/// the caller gave it directly.
class WinnerReader {
 public:
  WinnerReader(const Checks& checks, std::string_view problem, std::string_view winner)
      : checks_(&checks), problem_(problem), winner_(winner), rest_(winner) {}

  /// Whether `text` comes next. If so, it is passed over.
  bool takes(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  int number_after(std::string_view label) {
    int number = 0;
    if (!takes(label)) refuse();
    const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (problem != std::errc()) refuse();
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    return number;
  }

  void finish() const {
    if (!rest_.empty()) refuse();
  }

  [[noreturn]] void refuse() const {
    if (problem_.empty())
      checks_->refuse("the tuning '{}' cannot be read from '{}' on", winner_, rest_);
    checks_->refuse(
        "the stored tuning of '{}' is '{}', which cannot be read from '{}' on; tune again",
        problem_, winner_, rest_);
  }

 private:
  const Checks* checks_;
  std::string_view problem_;
  std::string_view winner_;
  std::string_view rest_;
};

/// The device's winner for `call.name()`, if it has one.
template <class Call, class Tuning>
std::optional<Tuning> stored_tuning(const Checks& checks, const Device& device, const Call& call,
                                    Tuning (*read)(WinnerReader)) {
  // Most devices have none, and naming the problem would slow every call.
  if (device.tunings().empty()) return std::nullopt;
  const ProblemName problem = call.name();
  const auto winner = device.tunings().find(problem.text());
  if (!winner) return std::nullopt;
  return read({checks, problem.text(), *winner});
}

}  // namespace lanewise::kernels
