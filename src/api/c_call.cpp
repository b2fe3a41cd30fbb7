// Reads C's structs, of this release or any earlier, and keeps exceptions in.

#include "api/c_call.hpp"

#include "api/foreign_call.hpp"
#include "support/checks.hpp"

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::api {
namespace {

// Of a fixed size, so that keeping a message cannot fail in its turn.
thread_local std::array<char, 4096> last_error{};

lanewise_status kept(lanewise_status status, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

lanewise_status status_of(ErrorKind kind) noexcept {
  if (blames_the_caller(kind)) return LANEWISE_ERROR_ARGUMENT;
  if (kind == ErrorKind::compile) return LANEWISE_ERROR_COMPILE;
  if (kind == ErrorKind::device) return LANEWISE_ERROR_DEVICE;
  return kind == ErrorKind::fault ? LANEWISE_ERROR_FAULT : LANEWISE_ERROR_INTERNAL;
}

lanewise_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return kept(status_of(error.kind()), error.what());
  } catch (const std::exception& error) {
    return kept(LANEWISE_ERROR_INTERNAL, error.what());
  } catch (...) {
    return kept(LANEWISE_ERROR_INTERNAL, "an exception of an unknown type");
  }
}

/// How much of a struct the caller's header has. Members beyond that keep their defaults.
std::size_t given_bytes(const Op& op, const char* what, const void* given, std::size_t known) {
  if (given == nullptr) return 0;
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size < sizeof size || size > known) {
    support::Checks(op.name).refuse(
        "the size in its {} is {}, and this library's is {}; start from the DEFAULTS of a header "
        "that is no newer than the library",
        what, size, known);
  }
  return size;
}

void run_from_c(const Op& op, const DLTensor* const* tensor, const void* options,
                const lanewise_context* given_context) {
  lanewise_context context = LANEWISE_CONTEXT_DEFAULTS;
  if (given_context != nullptr)
    std::memcpy(&context, given_context, given_bytes(op, "context", given_context, sizeof context));
  const std::size_t size = given_bytes(op, "options", options, op.c_defaults.size());

  ForeignCall call(op, context.simulate);
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& row = op.parameters[i];
    if (row.is_required) call.set_tensor(i, *tensor++);
    if (row.from_c == nullptr || row.c_offset + row.c_bytes > size) continue;
    GivenFromC member = row.from_c(static_cast<const std::byte*>(options) + row.c_offset);
    if (Given* value = std::get_if<Given>(&member)) {
      call.arguments[i] = std::move(*value);
    } else {
      call.set_tensor(i, std::get<const DLTensor*>(member));
    }
  }
  if (context.tuning != nullptr) call.arguments["tuning"] = std::string(context.tuning);
  if (context.portable != 0 && op.find("portable")) call.arguments["portable"] = true;

  if (context.workspace_needed != nullptr) {
    *context.workspace_needed = op.workspace_bytes(call.arguments, call.device());
    return;
  }
  std::optional<Workspace> workspace;
  if (context.workspace != nullptr) workspace = {context.workspace, context.workspace_bytes};
  op.run(call.arguments, call.device().wrap_stream(context.stream), workspace, {});
}

}  // namespace

lanewise_status call_from_c(const Registration& registered,
                            std::initializer_list<const DLTensor*> tensors, const void* options,
                            const lanewise_context* context) noexcept {
  try {
    last_error[0] = '\0';
    run_from_c(registered.op(), tensors.begin(), options, context);
    return LANEWISE_OK;
  } catch (...) {
    return status_of_exception();
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::api

const char* lanewise_last_error() { return lanewise::api::last_error.data(); }
const char* lanewise_version() { return LANEWISE_VERSION; }
