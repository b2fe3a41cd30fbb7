#pragma once

#include "gemm/call_outputs.hpp"
#include "gemm/call_prepared.hpp"
#include "gemm/config.hpp"
#include "gemm/tuning.hpp"
#include "support/scale_blocks.hpp"
#include "support/staging.hpp"
#include "support/wanted_kernels.hpp"

#include <lanewise/ops/grouped_gemm.hpp>

#include <optional>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Offsets that divide the rows among the batches of B, or else K among those of the output.
struct GroupArguments {
  TensorView offsets;
  std::optional<TensorView> gather{};
  bool divide_k = false;
};

void check_groups(const Checks& checks, const GroupArguments& groups, std::int64_t count);

/// What sets some ops apart from `gemm`.
struct Variety {
  std::string_view name{};
  std::optional<GroupArguments> groups{};
  /// `b` is as `pack_4bit` wrote it.
  bool is_packed = false;
};

/// A call to any of the GEMM ops: checked, put in the kernels' terms, and planned.
class GemmCall {
 public:
  /// `b` is [K,N], and so is `b2`, whose product only an epilogue can use.
  GemmCall(const TensorView& a, const TensorView& b, const TensorView& out, const Device& device,
           const GemmOptions& options, const GemmEpilogue* epilogue = nullptr,
           std::span<const LaunchArgument> inputs = {}, const TensorView* b2 = nullptr,
           std::span<const TensorView> further = {}, const Variety& variety = {});
  /// The weights are [N,K].
  GemmCall(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
           const TensorView& out, const Device& device, const GatedOptions& options,
           const Variety& variety = {});

  [[nodiscard]] GemmPlan plan() const;
  [[nodiscard]] Kernel kernel() const { return product_config().for_product(gemm_kernel); }
  /// At most once, and before this thread makes another call.
  void run(const Stream& stream);
  /// Takes the rows of B, which needed no memory, from these [N,K] tensors in turn. Gives false
  /// unless its kernel can.
  bool join(const std::array<TensorView, 3>& weights);

  /// What its winner is stored under.
  [[nodiscard]] ProblemName name() const;
  [[nodiscard]] std::vector<GemmTuning> candidates() const;

 private:
  /// An operand's or the caller's scales, under the caller's names.
  struct Scaled {
    std::string_view name;
    MaybeNamed scales;
    /// The caller's are [K,N].
    bool is_transposed = false;
  };
  /// What GemmOptions and GatedOptions both say of types.
  struct Precision {
    const std::optional<TensorView>& global_scale;
    const std::optional<TensorView>& out_scales;
    bool fast_accumulation;
    bool allow_tf32;
    bool portable;
  };

  void add_matrix(Named matrix, const TensorView& out, std::int64_t rows, std::int64_t columns,
                  std::string_view axes);
  void add_output(const TensorView& out);
  void add_input(std::string_view name, const LaunchArgument& input, const TensorView& out);

  // call_scales.cpp
  void add_packed(const TensorView& packed, const TensorView& out);
  /// After the output, and before the other inputs.
  void add_scales(std::span<const Scaled> operands, const Precision& precision,
                  const TensorView& out);
  /// Whether the tensor cores apply these MX or NVFP4 scales themselves.
  [[nodiscard]] bool takes_micro_scales(std::span<const Scaled> operands,
                                        const Precision& precision) const;
  [[nodiscard]] TensorView scales_of(std::size_t matrix, const Scaled& operand,
                                     ScaleBlock& block) const;
  void widen(std::size_t matrix, const TensorView& scales);
  void add_scale_chunks(const std::vector<TensorView>& scales, std::int64_t rows);
  void add_float_scales(std::size_t i, const Scaled& operand, TensorView scales, ScaleBlock block);
  void settle_types(std::span<const Scaled> operands, const Precision& precision);
  void check_output_type(const Precision& precision, const TensorView& out);
  void add_out_scales(const TensorView& scales, const TensorView& out);
  [[nodiscard]] bool quantizes_later() const;
  /// Of the output in f32, if it does.
  [[nodiscard]] TensorView unquantized() const;
  [[nodiscard]] GemmConfig product_config() const;

  // call_groups.cpp
  void take_groups(const std::optional<GroupArguments>& groups, Named b, const TensorView& out);
  /// A's scales for each of the output's rows, as `index` among those that `prepared` makes.
  TensorView gathered_scales(const TensorView& scales, Prepared& prepared, std::size_t index);
  [[nodiscard]] TensorView group_table() const;
  void make_group_table(const TensorView& table, const Stream& stream) const;

  [[nodiscard]] const TensorView& tensor(std::size_t i) const;
  [[nodiscard]] std::size_t output_index() const;

  /// The same without a user's epilogue, whose winner serves until the epilogue has its own.
  [[nodiscard]] ProblemName plain_name() const;

  void fold_batches();
  void transpose();
  void describe_inputs();
  void prepare(const std::optional<GemmTuning>& forced, bool portable);
  void choose(const std::optional<GemmTuning>& forced);
  void load_weights_early();
  [[nodiscard]] bool is_ragged(const GemmTuning& tuning) const;
  void want_other_lengths(WantedKernels& wanted) const;

  /// Puts aligned copies in place of the matrices that need them.
  void repack(Scratch& scratch, const Stream& stream);
  /// The caller's, but for the further outputs and the output's scales.
  void for_each_tensor(const std::function<void(const TensorView&)>& use) const;
  /// The shape of the splits' sums, [B*S,M,N], with N padded to whole vectors.
  [[nodiscard]] TensorView sums() const;
  void run_splits(const Function& product, const Function& combine, const TensorView& sums,
                  const Stream& stream);

  Checks checks_;
  const Device* device_;
  std::optional<Workspace> workspace_;
  /// As the kernels take them. The storage is the thread's, so that a warm call allocates nothing.
  std::vector<LaunchArgument>* arguments_;
  GemmConfig config_{};
  GemmShape shape_{};
  FurtherOutputs further_;
  std::optional<GroupArguments> groups_;
  std::optional<TensorView> out_scales_;
  /// Those that the main loop applies, as the kernels take them.
  std::vector<LaunchArgument> loop_scales_;
  /// For `arguments_` and for those.
  Prepared prepared_;
  Prepared prepared_scales_;
  /// The caller's tensors that only those read.
  std::vector<TensorView> sources_;
  const std::array<TensorView, 3>* joined_ = nullptr;
  bool is_forced_ = false;
  /// For A and each B.
  std::array<bool, 3> repacks_{};
};

/// These have the constructors that the registry calls.
struct GroupedCall : GemmCall {
  GroupedCall(const TensorView& a, const TensorView& b, const TensorView& offsets,
              const TensorView& out, const Device& device, const GroupedOptions& options,
              const GemmEpilogue* epilogue = nullptr, std::span<const LaunchArgument> inputs = {})
      : GemmCall(a, b, out, device, options, epilogue, inputs, nullptr, {},
                 {"grouped_gemm", GroupArguments{offsets, options.gather}}) {}
  GroupedCall(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
              const TensorView& offsets, const TensorView& out, const Device& device,
              const GroupedGatedOptions& options)
      : GemmCall(x, w_gate, w_up, out, device, options,
                 {"grouped_gemm_swiglu", GroupArguments{offsets, options.gather}}) {}
};

struct PackedCall : GemmCall {
  PackedCall(const TensorView& x, const TensorView& packed, const TensorView& out,
             const Device& device, const GemmOptions& options,
             const GemmEpilogue* epilogue = nullptr, std::span<const LaunchArgument> inputs = {})
      : GemmCall(x, packed, out, device, options, epilogue, inputs, nullptr, {},
                 {.name = "gemm_4bit", .is_packed = true}) {}
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
