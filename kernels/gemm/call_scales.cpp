// The part of a GemmCall that deals with types and scales.

#include "gemm/call.hpp"

#include <lanewise/ops/quantize.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

TensorView viewed_as(const TensorView& view, DType type) {
  return {view.data(), type, view.shape(), view.strides()};
}

bool has_micro_scales(const MaybeNamed& scales) {
  return scales.view != nullptr && ScaleBlock::is_micro(scales.view->dtype());
}

}  // namespace

void GemmCall::add_packed(const TensorView& packed, const TensorView& out) {
  using kit::WeightPacking;
  const std::int64_t units = ceil_div(shape_.k, WeightPacking::unit_columns);
  std::optional<WeightPacking> found;
  for (const WeightPacking each :
       {WeightPacking{false, 128}, {false, 64}, {false, 32}, {true, 32}}) {
    const DType type = each.is_mxfp4 ? u8 : i32;
    if (packed.dtype() == type && packed.extent(2) == elements_in(type, 4 * each.words_per_row()))
      found = each;
  }
  if (!found || shape_.n % WeightPacking::unit_rows != 0)
    checks_.refuse("'packed' is {}, which is not what pack_4bit writes in version 1",
                   to_string(packed));
  if (packed.extent(1) != units) {
    checks_.refuse("'x' has {} columns, which is {} runs of 128, but 'packed' has {}", shape_.k,
                   units, packed.extent(1));
  }
  const TensorView line = as_line(packed);
  if (packed.size() > 0 && (!is_row_major(packed) || !line.has_aligned_lines(0, 16)))
    checks_.refuse("'packed' is {} but must be row-major, and aligned to 16 bytes",
                   to_string(packed));
  checks_.apart({"out", out}, {"packed", packed});
  shape_.method.packing = found;
  const TensorView words(packed.data(), u64,
                         {shape_.n / WeightPacking::unit_rows, units * found->unit_words() / 2});
  arguments_->emplace_back(broadcast(words, {shape_.batches, words.extent(0), words.extent(1)}));
}

/// As [B or 1,rows,steps], whichever way the caller's lie.
TensorView GemmCall::scales_of(std::size_t matrix, const Scaled& operand, ScaleBlock& block) const {
  const Named given{operand.scales.name, *operand.scales.view};
  const DType type = tensor(matrix).dtype();
  if (matrix > 0 && shape_.method.packing)
    checks_.refuse("it takes no '{}'; packed weights hold their own", given.name);
  if (bit_width(type) > 8) {
    checks_.refuse(
        "'{}' is given, but '{}' is {}; scales are for FP8, FP4 and 8-bit integers, and alpha for "
        "the rest",
        given.name, operand.name, to_string(type));
  }
  block = scale_block_of(checks_, given, tensor(matrix).extent(1), shape_.k, operand.is_transposed);
  const std::int64_t batches = matrix == 0 && groups_ ? 1 : shape_.batches;
  const TensorView scales = given.view.size() == 1
                                ? TensorView(given.view.data(), given.view.dtype(), {1, 1, 1})
                                : padded_to(given.view, 3);
  if (scales.rank() > 3 || (scales.extent(0) != 1 && scales.extent(0) != batches)) {
    checks_.refuse(
        "'{}' has shape {}, but at most one axis may come before its last two, of extent {}",
        given.name, to_string(given.view.shape()), batches);
  }
  checks_.apart({"out", tensor(output_index())}, given);
  return operand.is_transposed ? scales.transposed() : scales;
}

bool GemmCall::takes_micro_scales(std::span<const Scaled> operands,
                                  const Precision& precision) const {
  const auto suits = [&](std::size_t i) {
    return has_micro_scales(operands[i].scales) &&
           operands[i].scales.view->dtype() == operands[0].scales.view->dtype() &&
           kit::can_multiply(tensor(0).dtype(), tensor(i).dtype(),
                             operands[0].scales.view->dtype());
  };
  if (!suits(0) || preferred_cores(*device_, precision.portable) != TensorCores::tcgen05 ||
      groups_ || config_.empty_sum || shape_.k % 2 != 0)
    return false;
  return suits(1) && suits(operands.size() - 1);
}

/// bf16 holds each element times its scale exactly.
void GemmCall::widen(std::size_t matrix, const TensorView& scales) {
  const TensorView given = tensor(matrix);
  const std::int64_t batches = std::max(without_repeats(given).extent(0), scales.extent(0));
  const TensorView distinct = given.slice(0, 0, std::min(batches, given.extent(0)));
  sources_.insert(sources_.end(), {given, scales});
  const auto make = [=](const TensorView& to, const Stream& stream) {
    dequantize(distinct,
               broadcast(scales, {distinct.extent(0), scales.extent(1), scales.extent(2)}), to,
               stream);
  };
  (*arguments_)[matrix] =
      broadcast(prepared_.add(matrix, bf16, distinct.shape(), make), given.shape());
}

/// For A, or for all the Bs.
void GemmCall::add_scale_chunks(const std::vector<TensorView>& scales, std::int64_t rows) {
  constexpr int scales_in_a_chunk = 4;
  std::int64_t batches = 1;
  for (const TensorView& each : scales) batches = std::max(batches, each.extent(0));
  std::vector<LaunchArgument> arguments;
  for (const TensorView& each : scales) {
    sources_.push_back(each);
    arguments.emplace_back(
        broadcast(viewed_as(each, u8), {batches, each.extent(1), each.extent(2)}));
  }
  const std::int64_t tiles = ceil_div(rows * std::ssize(scales), scale_chunk_threads);
  const std::int64_t chunks = ceil_div(shape_.k, config_.tile_k()) * config_.tile_k() /
                              config_.micro_block() / scales_in_a_chunk;
  const auto make = [=](const TensorView& to, const Stream& stream) {
    std::vector<LaunchArgument> all = arguments;
    all.emplace_back(to);
    const ScaleChunksConfig config{stream.device().target(), static_cast<int>(arguments.size())};
    stream.device().load(scale_chunks_kernel, config).launch(stream, batches * tiles * chunks, all);
  };
  const TensorView made = prepared_scales_.add(
      loop_scales_.size(), u32, {batches, tiles, chunks * scale_chunk_threads}, make);
  loop_scales_.emplace_back(broadcast(made, {shape_.batches, tiles, made.extent(2)}));
}

void GemmCall::add_float_scales(std::size_t i, const Scaled& operand, TensorView scales,
                                ScaleBlock block) {
  Method& method = shape_.method;
  const int shared_by = block.columns == scale_block ? block.rows : 0;
  if (shared_by > 0 && scales.dtype() != f32)
    checks_.refuse("'{}' is {}, but scales for blocks of 128 must be f32", operand.scales.name,
                   to_string(scales.dtype()));
  if (i == 0 && groups_ && block.rows > 1)
    checks_.refuse("a group can start at any row, so '{}' needs a row for each of those of '{}'",
                   operand.scales.name, operand.name);
  if (config_.empty_sum) return;
  std::vector<LaunchArgument>& list = shared_by > 0 ? loop_scales_ : *arguments_;
  if (i == 0 && block.rows == 1 && method.grouping == Grouping::gathered_rows)
    scales = gathered_scales(scales, shared_by > 0 ? prepared_scales_ : prepared_, list.size());
  if (shared_by > 0) {
    method.scaled_rows.at(std::min<std::size_t>(i, 1)) = shared_by;
    list.emplace_back(broadcast(scales, {shape_.batches, scales.extent(1), scales.extent(2)}));
  } else {
    config_.factors.at(i) = true;
    list.emplace_back(
        broadcast(i == 0 ? scales : scales.transposed(), {shape_.batches, shape_.m, shape_.n}));
  }
}

void GemmCall::add_scales(std::span<const Scaled> operands, const Precision& precision,
                          const TensorView& out) {
  Method& method = shape_.method;
  const bool is_micro = takes_micro_scales(operands, precision);
  std::vector<TensorView> micro;
  std::optional<int> gates_rows;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Scaled& operand = operands[i];
    ScaleBlock block;
    std::optional<TensorView> scales;
    if (operand.scales.view != nullptr) scales = scales_of(i, operand, block);
    const int shared_by = block.columns == scale_block ? block.rows : 0;
    if (i > 0 && std::exchange(gates_rows, shared_by).value_or(shared_by) != shared_by)
      checks_.refuse("if either weight has scales for blocks, both need them, in one shape");
    if (!scales) continue;
    if (has_micro_scales(operand.scales)) {
      is_micro ? micro.push_back(*scales) : widen(i, *scales);
      continue;
    }
    add_float_scales(i, operand, *scales, block);
  }
  if (has_micro_scales(operands[0].scales) != has_micro_scales(operands[1].scales)) {
    const std::size_t other = has_micro_scales(operands[0].scales) ? 1 : 0;
    if (bit_width(tensor(other).dtype()) <= 8 && !method.packing)
      checks_.refuse("'{}' is in e8m0 or e4m3, so '{}' must be too, or '{}' be bf16",
                     operands[1 - other].scales.name, operands[other].scales.name,
                     operands[other].name);
  }
  if (is_micro) config_.method.micro_scale = method.micro_scale = micro[0].dtype();
  settle_types(operands, precision);
  if (is_micro) {
    add_scale_chunks({micro[0]}, shape_.m);
    add_scale_chunks({micro.begin() + 1, micro.end()}, shape_.n);
  }
  if (precision.global_scale) {
    checks_.float_type({"global_scale", *precision.global_scale});
    config_.factors[3] = true;
    add_input("global_scale", *precision.global_scale, out);
  }
  check_output_type(precision, out);
}

void GemmCall::settle_types(std::span<const Scaled> operands, const Precision& precision) {
  Method& method = shape_.method;
  const auto type_of = [&](std::size_t i) { return tensor(method.packing ? 0 : i).dtype(); };
  if (method.packing) checks_.half_type(type_of(0));
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const DType type = type_of(i);
    const std::string_view name = operands[i].name;
    if (type == f32 && !precision.allow_tf32)
      checks_.refuse(
          "the tensors are f32 but must be f16 or bf16, unless 'allow_tf32' lets them be rounded "
          "to tf32");
    if (type == f32) (*arguments_)[i] = viewed_as(tensor(i), tf32);
    if (method.micro_scale || kit::can_multiply(type_of(i), type_of(i))) continue;
    if (type == e2m1)
      checks_.refuse("'{}' is e2m1, so '{}' must be given, in e8m0 or e4m3", name,
                     operands[i].scales.name);
    if (bit_width(type) == 4)
      checks_.refuse("'{}' is {}; pack such weights with pack_4bit, and use gemm_4bit", name,
                     to_string(type));
    checks_.refuse("'{}' is {} but must be f16 or bf16, FP8, FP4, an 8-bit integer or f32", name,
                   to_string(type));
  }
  for (std::size_t i = 1; i < operands.size(); ++i) {
    if (type_of(i) == type_of(i - 1) || (i == 1 && kit::can_multiply(type_of(0), type_of(1))))
      continue;
    checks_.refuse(
        "'{}' is {} but '{}' is {}; they must have one type{}", operands[i].name,
        to_string(type_of(i)), operands[i - 1].name, to_string(type_of(i - 1)),
        i == 1 && std::min(bit_width(type_of(0)), bit_width(type_of(1))) <= 8
            ? ", or both be FP8, or both 8-bit integers; quantize or dequantize one of them"
            : "");
  }
  config_.dtype = type_of(0);
  if (type_of(1) != config_.dtype) config_.b_dtype = type_of(1);
  method.has_integers = is_integer(config_.dtype);
  method.promotes =
      !config_.empty_sum && device_->target() == Target::sm_90a &&
      (method.has_block_scales() || (is_fp8(config_.dtype) && !precision.fast_accumulation));
  if (!config_.empty_sum) return;
  if (method.packing)
    (*arguments_)[1] = TensorView(nullptr, config_.dtype, {shape_.batches, shape_.n, 0});
  method.packing.reset();
  method.grouping = method.groups_rows() ? Grouping::rows : Grouping::none;
}

void GemmCall::check_output_type(const Precision& precision, const TensorView& out) {
  const DType type = out.dtype();
  shape_.has_narrow_output = bit_width(type) <= 8;
  if (precision.out_scales) return add_out_scales(*precision.out_scales, out);
  const bool is_narrow = bit_width(config_.dtype) <= 8 || !prepared_.empty();
  shape_.is_exact = type == i32 && shape_.method.has_integers && !config_.user && !config_.gate &&
                    loop_scales_.empty();
  if (shape_.is_exact || type == f32 || (type == config_.dtype && is_half(type))) return;
  if (is_narrow || config_.user) {
    if (!is_fp8(type)) checks_.float_type({"out", out});
    return;
  }
  checks_.refuse(
      "'out' is {} but must be {}{}", to_string(type),
      is_half(config_.dtype) ? to_string(config_.dtype) + ", like the inputs, or f32" : "f32",
      shape_.has_narrow_output ? "; to quantise it, give 'out_scales'" : "");
}

void GemmCall::add_out_scales(const TensorView& scales, const TensorView& out) {
  const DType type = out.dtype();
  if (!is_fp8(type) && type != e2m1 && type != i8)
    checks_.refuse("'out' is {}, but with 'out_scales' it must be e4m3, e5m2, e2m1 or i8",
                   to_string(type));
  if (scales.dtype() != f32 && !ScaleBlock::is_micro(scales.dtype()))
    checks_.refuse("'out_scales' is {} but must be f32, e8m0 or e4m3", to_string(scales.dtype()));
  check_scales_reach(checks_, {"out_scales", scales}, type);
  const int block = ScaleBlock::columns_of(scales.dtype());
  Dims shape = out.shape();
  shape[out.rank() - 1] = ceil_div(shape_.n, block);
  checks_.shape({"out_scales", scales}, shape, ProblemName("[M,N/{}]", block).text());
  checks_.writable({"out_scales", scales});
  out_scales_ = broadcast(scales, {shape_.batches, shape_.m, scales.extent(-1)});
  config_.quantizing = {scales.dtype(), block};
  shape_.quantized_block = block;
}

bool GemmCall::quantizes_later() const {
  if (!config_.quantizing) return false;
  const GemmTuning& tuning = config_.tuning;
  return bit_width(config_.out_dtype) < 8 || tuning.swapped || tuning.splits > 1 ||
         tuning.schedule == GemmSchedule::split_k ||
         kernel_of(tuning.schedule).piece_columns(config_) % config_.quantizing->block != 0;
}

TensorView GemmCall::unquantized() const {
  return {nullptr, f32, {groups_ ? 1 : shape_.batches, shape_.m, shape_.n}};
}

GemmConfig GemmCall::product_config() const {
  GemmConfig config = config_;
  if (!quantizes_later()) return config;
  config.quantizing.reset();
  config.out_dtype = f32;
  config.stores_by_tma = shape_.n % 4 == 0;
  for (OutputKind& kind : config.further) kind.is_like_first = false;
  return config;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
