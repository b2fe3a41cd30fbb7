#pragma once

// What the C functions share: reading their arguments, and keeping exceptions in.

#include "common/stored_tuning.hpp"

#include <lanewise/c_api.h>
#include <lanewise/ops/workspace.hpp>

namespace lanewise::c_api {

/// For the exception being handled, whose message it keeps.
lanewise_status status_of_exception() noexcept;
void clear_last_error() noexcept;

template <class Body>
lanewise_status guarded(const Body& body) noexcept {
  try {
    clear_last_error();
    body();
    return LANEWISE_OK;
  } catch (...) {
    return status_of_exception();
  }
}

class Call {
 public:
  Call(const char* op, const lanewise_context* context)
      : checks_(op),
        context_(read<lanewise_context>("context", context, LANEWISE_CONTEXT_DEFAULTS)) {}

  /// Only this version's size is known so far; an earlier one's would keep the later defaults.
  template <class Struct>
  Struct read(const char* what, const Struct* given, const Struct& defaults) const {
    if (given != nullptr && given->size != sizeof(Struct)) {
      checks_.refuse(
          "the size in its {} is {}, not {}; start from the DEFAULTS of this version's header",
          what, given->size, sizeof(Struct));
    }
    return given != nullptr ? *given : defaults;
  }

  /// All must be on the device of the first.
  TensorView tensor(const char* name, const DLTensor* given);
  std::optional<TensorView> optional_tensor(const char* name, const DLTensor* given) {
    return given != nullptr ? std::optional(tensor(name, given)) : std::nullopt;
  }

  /// Adds the context's options, and calls `plan(device, options)` or `run(stream, options)`.
  template <class Options, class Tuning, class Plan, class Run>
  void finish(Options& options, Tuning (*read_tuning)(kernels::WinnerReader), const Plan& plan,
              const Run& run) const {
    options.portable = context_.portable != 0;
    if (context_.tuning != nullptr) options.tuning = read_tuning({checks_, "", context_.tuning});
    if (context_.workspace != nullptr)
      options.workspace = {context_.workspace, context_.workspace_bytes};
    if (context_.workspace_needed != nullptr) {
      *context_.workspace_needed = plan(device()).workspace_bytes;
    } else {
      run(device().wrap_stream(context_.stream));
    }
  }

  [[nodiscard]] const kernels::Checks& checks() const { return checks_; }

 private:
  [[nodiscard]] Device device() const;

  kernels::Checks checks_;
  lanewise_context context_;
  const char* first_name_ = nullptr;
  int ordinal_ = 0;
};

}  // namespace lanewise::c_api
