#pragma once

#include "sim/fragment.hpp"
#include "sim/step.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim {

/// An operand of wgmma or tcgen05 in shared memory, decoded from its descriptor's bits.
class SharedOperand {
 public:
  /// What the instruction says of it, and which block's copy is meant.
  struct Part {
    DType type;
    bool transposed;
    unsigned rank;
    Bits first_row;
    Bits rows;
  };

  SharedOperand(Bits descriptor, const Part& part);

  void check(const Step& step, const EventPtr& event) const;
  [[nodiscard]] Matrix read(const Step& step) const;

 private:
  template <class Visit>
  void for_each_run(const Visit& visit) const;
  [[nodiscard]] Bits offset(Bits row, Bits k) const;

  Part part_;
  Bits start_;
  Bits leading_;
  Bits stride_;
  Bits row_bytes_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
