#pragma once

#include <lanewise/ops/workspace.hpp>
#include <lanewise/runtime/autotune.hpp>
#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

class Tile;
struct ScoreContext;

/// A step between the scaled scores and the softmax, written in the kernel language; see
/// <lanewise/ops/attention_scores.hpp>. Kernels are kept for each object and its copies, so make
/// one and use it for every call. The function runs when a kernel is traced.
class ScoreModifier {
 public:
  using Function = std::function<Tile(const Tile& scores, const ScoreContext& at)>;
  /// Runs on the host before each call, and throws if the inputs do not suit it.
  using Check = std::function<void(const std::vector<LaunchArgument>& inputs, std::int64_t batch,
                                   std::int64_t heads)>;

  /// The function gives new f32 scores; or, as a mask, booleans that say which keys are seen.
  ScoreModifier(std::string name, Function function, Check check = {})
      : definition_(std::make_shared<const Definition>(Definition{
            .name = std::move(name), .function = std::move(function), .check = std::move(check)})) {
  }

  /// The same step, with up to 4 numbers or tensors for its function to read.
  [[nodiscard]] ScoreModifier with(std::vector<LaunchArgument> inputs) const {
    return {*this, std::move(inputs)};
  }
  /// With none. It allocates nothing.
  [[nodiscard]] ScoreModifier without_inputs() const { return {*this, {}}; }

  [[nodiscard]] const std::string& name() const { return definition_->name; }
  [[nodiscard]] const Function& function() const { return definition_->function; }
  [[nodiscard]] const Check& check() const { return definition_->check; }
  [[nodiscard]] const std::vector<LaunchArgument>& inputs() const { return inputs_; }
  friend detail::Lease& lease_of(ScoreModifier& modifier) { return modifier.lease_; }

 private:
  struct Definition {
    std::string name;
    Function function;
    Check check;
  };

  ScoreModifier(const ScoreModifier& same, std::vector<LaunchArgument> inputs)
      : definition_(same.definition_), lease_(same.lease_), inputs_(std::move(inputs)) {}

  std::shared_ptr<const Definition> definition_;
  detail::Lease lease_ = detail::Lease::open();
  std::vector<LaunchArgument> inputs_;
};

/// cap * tanh(score / cap), for a positive cap.
LANEWISE_API ScoreModifier soft_cap(float cap);
/// score - slope * the distance from the query's own key, with f32 slopes [H] or [B,H].
LANEWISE_API ScoreModifier alibi(const TensorView& slopes);

struct AttentionTuning {
  /// 64 for the decoding kernel, whose rows are all the heads that share their keys; 128; 192 on
  /// sm_90a; or 256 on sm_100a and sm_103a, for the tensor-memory kernel, with head dimensions up
  /// to 128. Head dimensions over 256 have only the decoding kernel.
  int tile_queries;
  /// A multiple of 16 up to 256; with 256 queries, 64 or 128.
  int tile_keys;
  /// For decoding: how many blocks, up to 256, divide each sequence's keys. Or `balanced`, for
  /// decoding and, on sm_90a, for 128 queries.
  int splits = 1;

  /// The device reads the tables, and then splits and orders the sequences as they need.
  static constexpr int balanced = 0;

  bool operator==(const AttentionTuning&) const = default;
};

LANEWISE_API std::string to_string(const AttentionTuning& tuning);

/// Below, a query's own key is i + Sk - Sq, with the lengths of its own sequence. The tables are
/// contiguous i32 tensors on the device.
struct AttentionOptions {
  /// A query sees the keys up to its own. One that sees none gives zeros.
  bool causal = false;
  /// From 2^-30 to 2^60; by default 1 / sqrt(D).
  std::optional<float> scale{};
  /// A query sees at most this many keys before its own, and after it.
  std::optional<std::int64_t> window_left{};
  std::optional<std::int64_t> window_right{};
  /// Makes query i's own key i.
  bool top_left = false;
  /// Receives each query's log-sum-exp: f32, with the shape of `out` less its last axis.
  std::optional<TensorView> lse{};

  /// [B + 1]. Then q and out are packed as [rows,H,D], and sequence b has the rows from entry b up
  /// to the next.
  std::optional<TensorView> query_offsets{};
  /// The same for k and v, which are then [rows,Hkv,D].
  std::optional<TensorView> key_offsets{};
  /// [B]: how many of its keys each sequence uses. The rest may hold anything.
  std::optional<TensorView> kv_lengths{};
  /// [B, pages]: each sequence's pages in k and v, which are then [all pages,Hkv,page size,D].
  std::optional<TensorView> page_table{};

  /// Up to 4, applied in order.
  std::vector<ScoreModifier> modifiers{};
  /// Overrides the library's choice.
  std::optional<AttentionTuning> tuning{};
  std::optional<Workspace> workspace{};
  /// Has the library choose among its portable kernels, as LANEWISE_PORTABLE=1 does for every call.
  bool portable = false;

  /// [H], in f32, f16 or bf16: one more score in each of a head's rows, which has no value.
  std::optional<TensorView> sinks{};
  /// Both broadcast to [B,H,Sq,Sk], and apply after the modifiers. `bias` is f32, f16 or bf16, and
  /// is added to the scaled scores. `mask` is boolean or u8, and hides a key where it is 0.
  std::optional<TensorView> bias{};
  std::optional<TensorView> mask{};
  /// A sequence's bits depend only on its own queries, keys, values and options.
  bool batch_invariant = false;

  /// From 0 to 0.999: the chance that a weight is dropped after the softmax. The rest are scaled
  /// up.
  float dropout = 0;
  /// One i64 or u64 on the device, so that a replayed graph can have another. Dropout needs it.
  std::optional<TensorView> dropout_seed{};

  /// k and v may both be e4m3 or both e5m2. They then stand for multiples of these: f32, one number
  /// or [Hkv]. Their head dimensions are multiples of 16, up to 256.
  std::optional<TensorView> k_scale{};
  std::optional<TensorView> v_scale{};
};

/// out = softmax(scale q k') v, in f16 or bf16, for q [B,H,Sq,D], k [B,Hkv,Sk,D], v [B,Hkv,Sk,Dv]
/// and out [B,H,Sq,Dv], in any order in memory. Hkv divides H. D and Dv are multiples of 8, up to
/// 576 and 512.
LANEWISE_API void attention(const TensorView& q, const TensorView& k, const TensorView& v,
                            const TensorView& out, const Stream& stream,
                            const AttentionOptions& options = {});

/// What `attention_backward` writes, each in its tensor's shape and in any order in memory.
struct AttentionGradients {
  /// In q's type. They are 0 for keys that no query sees, and for rows that no sequence has.
  TensorView q;
  TensorView k;
  TensorView v;
  /// In f32, f16 or bf16.
  std::optional<TensorView> bias{};
  std::optional<TensorView> sinks{};
};

struct AttentionBackwardOptions {
  /// Otherwise q's gradient is added up by atomics, which is faster, and its last bits can vary.
  bool deterministic = true;
  /// The gradient of the log-sum-exp, if it has one.
  std::optional<TensorView> d_lse{};
};

/// The gradients of a call to `attention` with these options, whose `lse` it filled. It takes no
/// page table, and head dimensions up to 256. Modifiers are differentiated as `gradients` does it,
/// and their inputs count as constants.
LANEWISE_API void attention_backward(const TensorView& q, const TensorView& k, const TensorView& v,
                                     const TensorView& out, const TensorView& d_out,
                                     const AttentionGradients& gradients, const Stream& stream,
                                     const AttentionOptions& forward,
                                     const AttentionBackwardOptions& options = {});

/// What a call to `attention` would do.
struct AttentionPlan {
  AttentionTuning tuning;
  /// Whether any of the four tensors goes through a copy in the workspace.
  bool repacks;
  std::size_t workspace_bytes;
  /// Whether the kernel is one of the mma.sync ones, which every target has.
  bool portable;
};

LANEWISE_API AttentionPlan plan_attention(const TensorView& q, const TensorView& k,
                                          const TensorView& v, const TensorView& out,
                                          const Device& device,
                                          const AttentionOptions& options = {});

/// Finds that call's fastest tuning, which later calls like it then use. Writes to no tensor.
LANEWISE_API TuningResult tune_attention(const TensorView& q, const TensorView& k,
                                         const TensorView& v, const TensorView& out,
                                         const Device& device, const AttentionOptions& options = {},
                                         const AutotuneOptions& tuner = {});

}  // namespace lanewise::inline LANEWISE_ABI
