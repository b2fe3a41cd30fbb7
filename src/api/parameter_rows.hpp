#pragma once

// Makes an op's Parameters from the members of its C++ and C options structs.

#include "api/parameter.hpp"
#include "support/tuning_text.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

namespace lanewise::inline LANEWISE_ABI::api {

/// An enumeration that is an option specialises this, as a pair: what to call it in a message, and
/// the names of its values in order.
template <class Enum>
inline constexpr auto value_names = nullptr;

namespace members {

template <class Pointer>
struct Of;
template <class Struct, class T>
struct Of<T Struct::*> {
  using Owner = Struct;
  using Value = T;
};
template <class Struct, class T>
struct Of<std::optional<T> Struct::*> {
  using Owner = Struct;
  using Value = T;
};

template <class T>
constexpr ParameterKind kind_of() {
  if (std::is_same_v<T, TensorView>) return ParameterKind::input;
  if (std::is_same_v<T, bool>) return ParameterKind::flag;
  if (std::is_integral_v<T>) return ParameterKind::integer;
  return std::is_floating_point_v<T> ? ParameterKind::number : ParameterKind::text;
}

template <class T>
T value_of(const Given& given, const support::Checks& checks) {
  if constexpr (std::is_same_v<T, TensorView> || std::is_same_v<T, bool> ||
                std::is_same_v<T, std::int64_t>) {
    return std::get<T>(given);
  } else if constexpr (std::is_same_v<T, float>) {
    return static_cast<float>(std::get<double>(given));
  } else if constexpr (std::is_enum_v<T>) {
    const auto& [what, names] = value_names<T>;
    const auto found = std::ranges::find(names, std::get<std::string>(given));
    if (found == names.end()) {
      checks.refuse("the {} is {} or {}, not '{}'", what,
                    fmt::join(names.begin(), names.end() - 1, ", "), names.back(),
                    std::get<std::string>(given));
    }
    return static_cast<T>(found - names.begin());
  } else {
    return support::read_tuning<T>(checks, std::get<std::string>(given));
  }
}

template <class T>
Given given_of(const T& value) {
  if constexpr (kind_of<T>() == ParameterKind::number) {
    return double{value};
  } else if constexpr (kind_of<T>() != ParameterKind::text) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return std::string(value_names<T>.second.at(static_cast<std::size_t>(value)));
  } else {
    return support::tuning_text(value);
  }
}
template <class T>
Given given_of(const std::optional<T>& value) {
  return value ? given_of(*value) : Given();
}

/// C has an int for a flag, and a pointer for whatever may be left out.
template <class C>
GivenFromC from_c(const void* member) {
  C value{};
  std::memcpy(static_cast<void*>(&value), member, sizeof(C));
  if constexpr (std::is_same_v<C, const DLTensor*>) {
    return value;
  } else if constexpr (std::is_same_v<C, const char*>) {
    return value != nullptr ? Given(std::string(value)) : Given();
  } else if constexpr (std::is_pointer_v<C>) {
    return value != nullptr ? given_of(*value) : Given();
  } else if constexpr (std::is_same_v<C, int>) {
    return Given(value != 0);
  } else {
    return given_of(value);
  }
}

template <class Struct, class C>
Parameter in_c(Parameter row, C Struct::* member) {
  const Struct probe{};
  row.c_offset = static_cast<std::size_t>(reinterpret_cast<const char*>(&(probe.*member)) -
                                          reinterpret_cast<const char*>(&probe));
  row.c_bytes = sizeof(C);
  row.from_c = from_c<C>;
  return row;
}

}  // namespace members

inline Parameter input(std::string_view name, std::string_view axes = "") {
  return {.name = name, .kind = ParameterKind::input, .is_required = true, .axes = axes};
}

/// What an output's row says besides its axes; see Parameter.
struct NewOutput {
  std::optional<DType> dtype{};
  std::string_view like{};
  bool keeps_head_order = false;
  std::string_view reduced_by{};
  void (*adjust)(const OpArguments& call, OutputForm& form) = nullptr;
};

inline Parameter output(std::string_view name, std::string_view axes, const NewOutput& made = {}) {
  return {.name = name,
          .kind = ParameterKind::output,
          .is_required = true,
          .axes = axes,
          .dtype = made.dtype,
          .like = made.like,
          .keeps_head_order = made.keeps_head_order,
          .reduced_by = made.reduced_by,
          .adjust = made.adjust};
}

/// Autograd finds a gradient by its name, which is its input's or output's after "d_".
inline Parameter gradient(std::string_view name) {
  return output(name, same_axes, {.like = name.substr(2), .keeps_head_order = true});
}

inline Parameter output_type() { return {.name = "out_dtype", .kind = ParameterKind::output_type}; }

/// Its kind and default are the member's. C passes `tuning` and `portable` in its context, so they
/// have no member there.
template <auto Member>
Parameter option(std::string_view name) {
  using Options = typename members::Of<decltype(Member)>::Owner;
  using Value = typename members::Of<decltype(Member)>::Value;
  return {.name = name,
          .kind = members::kind_of<Value>(),
          .fallback = members::given_of(Options().*Member),
          .set =
              [](void* options, const Given& given, std::string_view op) {
                static_cast<Options*>(options)->*Member =
                    members::value_of<Value>(given, support::Checks(op));
              },
          .get =
              [](const void* options) {
                return members::given_of(static_cast<const Options*>(options)->*Member);
              }};
}

template <auto Member>
Parameter option(std::string_view name, auto c_member) {
  return members::in_c(option<Member>(name), c_member);
}

inline Parameter unused_without(std::string_view other, Parameter row) {
  row.unused_without = other;
  return row;
}

/// An output that is written only if it is given.
template <auto Member>
Parameter optional_output(std::string_view name, auto c_member, std::string_view axes,
                          std::optional<DType> dtype) {
  Parameter row = option<Member>(name, c_member);
  row.kind = ParameterKind::output;
  row.axes = axes;
  row.dtype = dtype;
  return row;
}

template <auto Member>
Parameter optional_gradient(std::string_view name, auto c_member) {
  Parameter row = optional_output<Member>(name, c_member, same_axes, std::nullopt);
  row.like = name.substr(2);
  return row;
}

/// An option that C++ spells as a call of `Make`, whose result is added to the vector `Member`.
template <auto Member, auto Make>
Parameter appended_option(std::string_view name, auto c_member) {
  using Options = typename members::Of<decltype(Member)>::Owner;
  return [&]<class Made, class Taken>(Made (*)(Taken)) {
    using Value = std::decay_t<Taken>;
    const auto append = [](void* options, const Given& given, std::string_view op) {
      (static_cast<Options*>(options)->*Member)
          .push_back(Make(members::value_of<Value>(given, support::Checks(op))));
    };
    return members::in_c({.name = name, .kind = members::kind_of<Value>(), .set = append},
                         c_member);
  }(Make);
}

}  // namespace lanewise::inline LANEWISE_ABI::api
