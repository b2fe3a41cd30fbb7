#pragma once

#include <lanewise/dsl/value.hpp>

#include <string>
#include <utility>

namespace lanewise::inline LANEWISE_ABI::profile {

/// Names the time from here to the end of the C++ scope, for a `Profiler`. Each warp's first lane
/// records it. In an ordinary launch it generates no code.
class Span {
 public:
  explicit Span(std::string name, CallSite site = {})
      : name_(std::move(name)), tracer_(&detail::at(site)) {
    mark(false);
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() { mark(true); }

 private:
  void mark(bool end) const {
    if (detail::active_tracer != tracer_ || tracer_->depth() == 0) return;
    tracer_->emit({.opcode = detail::Opcode::span_mark, .attributes = {end}, .text = name_});
  }

  std::string name_;
  detail::Tracer* tracer_;
};

}  // namespace lanewise::inline LANEWISE_ABI::profile
