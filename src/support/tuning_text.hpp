#pragma once

// The library's entries in a device's tunings. Their text is part of the tuning file's format.

#include "support/checks.hpp"

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tunings.hpp>

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI::support {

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

/// A tuning is spelled by an overload of `list_fields(TuningFields&, Tuning&)` in this namespace,
/// from which both its printed form and its parser follow. Each label includes its punctuation.
class TuningFields {
 public:
  TuningFields() = default;
  TuningFields(const TuningFields&) = delete;
  TuningFields& operator=(const TuningFields&) = delete;
  virtual ~TuningFields() = default;

  virtual void number(std::string_view label, int& field) = 0;
  /// The label is there if the field is true.
  virtual void flag(std::string_view label, bool& field) = 0;

  template <class Enum>
  void choice(std::span<const std::string_view> names, Enum& field) {
    field = static_cast<Enum>(one_of(names, static_cast<std::size_t>(field)));
  }

 private:
  virtual std::size_t one_of(std::span<const std::string_view> names, std::size_t index) = 0;
};

class TuningPrinter final : public TuningFields {
 public:
  void number(std::string_view label, int& field) override {
    text += fmt::format("{}{}", label, field);
  }
  void flag(std::string_view label, bool& field) override { text += field ? label : ""; }

  std::string text;

 private:
  std::size_t one_of(std::span<const std::string_view> names, std::size_t index) override {
    text += index < names.size() ? names[index] : "?";
    return index;
  }
};

/// With no `problem`, the text came from the caller and not from a tuning file.
class TuningReader final : public TuningFields {
 public:
  TuningReader(const Checks& checks, std::string_view problem, std::string_view text)
      : checks_(checks), problem_(problem), text_(text), rest_(text) {}

  void number(std::string_view label, int& field) override {
    if (!takes(label)) refuse();
    const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), field);
    if (problem != std::errc()) refuse();
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
  }
  void flag(std::string_view label, bool& field) override { field = takes(label); }

  void finish() const {
    if (!rest_.empty()) refuse();
  }

 private:
  std::size_t one_of(std::span<const std::string_view> names, std::size_t /*index*/) override {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (takes(names[i])) return i;
    }
    refuse();
  }

  /// Whether `label` comes next. If so, it is passed over.
  bool takes(std::string_view label) {
    if (!rest_.starts_with(label)) return false;
    rest_.remove_prefix(label.size());
    return true;
  }

  [[noreturn]] void refuse() const {
    if (problem_.empty())
      checks_.refuse("the tuning '{}' cannot be read from '{}' on", text_, rest_);
    checks_.refuse(
        "the stored tuning of '{}' is '{}', which cannot be read from '{}' on; tune again",
        problem_, text_, rest_);
  }

  Checks checks_;
  std::string_view problem_;
  std::string_view text_;
  std::string_view rest_;
};

template <class Tuning>
std::string tuning_text(Tuning tuning) {
  TuningPrinter printer;
  list_fields(printer, tuning);
  return printer.text;
}

template <class Tuning>
Tuning read_tuning(const Checks& checks, std::string_view text, std::string_view problem = "") {
  TuningReader reader(checks, problem, text);
  Tuning tuning{};
  list_fields(reader, tuning);
  reader.finish();
  return tuning;
}

/// The device's winner for the problem `name()`, if it has one.
template <class Tuning, class Name>
std::optional<Tuning> stored_tuning(const Checks& checks, const Device& device, const Name& name) {
  // Most devices have none, and naming the problem would slow every call.
  if (device.tunings().empty()) return std::nullopt;
  const ProblemName problem = name();
  const auto winner = device.tunings().find(problem.text());
  if (!winner) return std::nullopt;
  return read_tuning<Tuning>(checks, *winner, problem.text());
}

}  // namespace lanewise::inline LANEWISE_ABI::support
