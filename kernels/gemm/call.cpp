#include "gemm/call.hpp"

#include "support/argument_list.hpp"

#include <lanewise/levels/block_kernel.hpp>

#include <algorithm>
#include <cstdlib>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

const TensorView* as_tensor(const LaunchArgument& argument) {
  return std::get_if<TensorView>(&argument.content());
}

std::int64_t batches_of(const TensorView& matrix) {
  return matrix.rank() == 3 ? matrix.extent(0) : 1;
}

void check_rank(const Checks& checks, Named matrix, std::string_view axes) {
  if (matrix.view.rank() != 2 && matrix.view.rank() != 3) {
    checks.refuse("'{}' has shape {} but must have 2 axes, {}, or a batch axis before them",
                  matrix.name, to_string(matrix.view.shape()), axes);
  }
}

/// Of a batch of matrices. If TMA can read along neither axis, the one to repack along, with an
/// alignment of 0.
MatrixAccess access_to(const TensorView& matrices, std::optional<int> required_axis) {
  for (const int axis : {1, 0}) {
    if (axis != required_axis.value_or(axis)) continue;
    if (!tma_can_load(matrices, 1 + axis)) continue;
    if (matrices.has_aligned_lines(1 + axis, 128)) return {axis, 128};
    return {axis, matrices.has_aligned_lines(1 + axis, 32) ? 32 : 16};
  }
  return {
      required_axis.value_or(std::abs(matrices.stride(1)) == 1 && matrices.extent(1) > 1 ? 0 : 1),
      0};
}

/// The matrices with that axis last; it is its own inverse.
TensorView with_axis_last(const TensorView& matrices, int axis) {
  return axis == 1 ? matrices : matrices.transposed();
}

/// No more clusters than it takes to finish in the same number of rounds: idle ones save power.
std::int64_t blocks_to_launch(const GemmTuning& tuning, const GemmShape& shape,
                              const Function& function) {
  const std::int64_t blocks = block_count(tuning, shape);
  const std::int64_t rounds =
      row_of(tuning.schedule).is_persistent ? ceil_div(blocks, function.resident_blocks()) : 1;
  return ceil_div(blocks / tuning.cluster, rounds) * tuning.cluster;
}

}  // namespace

GemmCall::GemmCall(const TensorView& a, const TensorView& b, const TensorView& out,
                   const Device& device, const GemmOptions& options, const GemmEpilogue* epilogue,
                   std::span<const LaunchArgument> inputs, const TensorView* b2,
                   std::span<const TensorView> further, const Variety& variety)
    : checks_(!variety.name.empty() ? variety.name
              : b2 != nullptr       ? "dual_gemm"
                                    : "gemm"),
      device_(&device),
      workspace_(options.workspace),
      arguments_(&emptied_arguments<GemmCall>()) {
  const std::string_view a_name = variety.is_packed ? "x" : "a";
  check_rank(checks_, {a_name, a}, "[M,K]");
  if (variety.is_packed) checks_.rank({"packed", b}, 3, "as pack_4bit wrote it");
  check_rank(checks_, {"b", b}, "[K,N]");
  check_rank(checks_, {"out", out}, "[M,N]");
  shape_ = {.batches = batches_of(out),
            .m = a.extent(-2),
            .n = b.extent(variety.is_packed ? 0 : -1),
            .k = a.extent(-1)};
  take_groups(variety.groups, {"b", b}, out);
  add_matrix({a_name, a}, out, a.extent(-2), shape_.k, "[M,K]");
  if (variety.is_packed) {
    add_packed(b, out);
  } else {
    add_matrix({"b", b}, out, shape_.k, shape_.n, "[K,N]");
    arguments_->back() = tensor(1).transposed();
  }
  if (b2 != nullptr) {
    if (options.alpha != 1 || options.beta != 0 || options.bias)
      checks_.refuse("it takes no alpha, beta or bias; give the epilogue inputs instead");
    check_rank(checks_, {"b2", *b2}, "[K,N]");
    add_matrix({"b2", *b2}, out, shape_.k, shape_.n, "[K,N]");
    arguments_->back() = tensor(2).transposed();
    config_.dual = true;
    shape_.b_count = 2;
  }
  add_output(out);
  if (epilogue != nullptr) {
    if (!epilogue->function()) checks_.refuse("epilogue '{}' has no function", epilogue->name());
    config_.user = *epilogue;
  }

  // As in BLAS, A and B are not read if alpha is 0.
  config_.empty_sum = options.alpha == 0 || shape_.k == 0;
  const std::array<Scaled, 3> operands{{{a_name, {"scale_a", options.scale_a}},
                                        {"b", {"scale_b", options.scale_b}, true},
                                        {"b2", {"scale_b", options.scale_b}, true}}};
  if (b2 != nullptr && options.scale_b)
    checks_.refuse("it takes no 'scale_b'; give the epilogue each matrix's scales as inputs");
  add_scales(std::span(operands).first(output_index()),
             {options.global_scale, options.out_scales, options.fast_accumulation,
              options.allow_tf32, options.portable},
             out);
  config_.scales = options.alpha != 1 && options.alpha != 0 && shape_.k > 0;
  if (config_.scales) add_input("alpha", options.alpha, out);
  config_.adds_c = options.beta != 0;
  if (config_.adds_c) {
    if (!options.c) checks_.refuse("beta is {} but there is no 'c'", options.beta);
    checks_.float_type({"c", *options.c});
    add_input("beta", options.beta, out);
    add_input("c", *options.c, out);
  }
  config_.adds_bias = options.bias.has_value();
  if (options.bias) {
    checks_.float_type({"bias", *options.bias});
    const bool is_per_group = shape_.method.groups_rows() && options.bias->rank() == 2;
    add_input("bias", is_per_group ? options.bias->unsqueeze(1) : *options.bias, out);
  }
  if (inputs.size() > GemmConfig::most_user_inputs) {
    checks_.refuse("an epilogue takes at most {} inputs, not {}", GemmConfig::most_user_inputs,
                   inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    add_input(ProblemName("input {}", i).text(), inputs[i], out);
  if (!further.empty()) further_ = {checks_, further, out, tensor(output_index()), *arguments_};
  if (shape_.is_exact && arguments_->size() > output_index() + 1)
    checks_.refuse(
        "an i32 'out' is the exact product, so it takes no scales, alpha, c or bias; use a float");
  further_.describe(config_, tensor(output_index()));
  shape_.has_further_outputs = !further.empty();
  shape_.batch_invariant = options.batch_invariant;
  prepare(options.tuning, options.portable);
  if (options.constant_weights) load_weights_early();
}

GemmCall::GemmCall(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                   const TensorView& out, const Device& device, const GatedOptions& options,
                   const Variety& variety)
    : checks_(variety.name.empty() ? "gemm_swiglu" : variety.name),
      device_(&device),
      workspace_(options.workspace),
      arguments_(&emptied_arguments<GemmCall>()) {
  check_rank(checks_, {"x", x}, "[M,K]");
  check_rank(checks_, {"w_gate", w_gate}, "[N,K]");
  check_rank(checks_, {"w_up", w_up}, "[N,K]");
  check_rank(checks_, {"out", out}, "[M,N]");
  if (options.activation > GateActivation::gelu_tanh)
    checks_.refuse("there is no activation number {}", static_cast<int>(options.activation));
  config_.gate = options.activation;
  shape_ = {.batches = batches_of(out),
            .m = x.extent(-2),
            .n = w_gate.extent(-2),
            .k = x.extent(-1),
            .b_count = 2};
  take_groups(variety.groups, {"w_gate", w_gate}, out);
  add_matrix({"x", x}, out, x.extent(-2), shape_.k, "[M,K]");
  add_matrix({"w_gate", w_gate}, out, shape_.n, shape_.k, "[N,K]");
  add_matrix({"w_up", w_up}, out, shape_.n, shape_.k, "[N,K]");
  add_output(out);
  config_.empty_sum = shape_.k == 0;
  const std::array<Scaled, 3> operands{{{"x", {"scale_x", options.scale_x}},
                                        {"w_gate", {"scale_gate", options.scale_gate}},
                                        {"w_up", {"scale_up", options.scale_up}}}};
  add_scales(operands,
             {options.global_scale, options.out_scales, options.fast_accumulation,
              options.allow_tf32, options.portable},
             out);
  shape_.batch_invariant = options.batch_invariant;
  prepare(options.tuning, options.portable);
  if (options.constant_weights) load_weights_early();
}

void GemmCall::add_matrix(Named matrix, const TensorView& out, std::int64_t rows,
                          std::int64_t columns, std::string_view axes) {
  const TensorView& view = matrix.view;
  if (view.extent(-2) != rows || view.extent(-1) != columns) {
    checks_.refuse("'{}' has shape {} but must be {} = [{}, {}]", matrix.name,
                   to_string(view.shape()), axes, rows, columns);
  }
  if (batches_of(view) != 1 && batches_of(view) != shape_.batches) {
    checks_.refuse("'{}' has {} batches but {} has {}", matrix.name, batches_of(view),
                   groups_ ? "'offsets'" : "'out'", shape_.batches);
  }
  if (groups_ && arguments_->empty()) checks_.rank(matrix, 2, axes);
  checks_.apart({"out", out}, matrix);
  arguments_->emplace_back(broadcast(view, {shape_.batches, rows, columns}));
}

void GemmCall::add_output(const TensorView& out) {
  if (out.extent(-2) != shape_.m || out.extent(-1) != shape_.n) {
    checks_.refuse("'out' has shape {} but must be [M,N] = [{}, {}]", to_string(out.shape()),
                   shape_.m, shape_.n);
  }
  checks_.writable({"out", out});
  config_.out_dtype = out.dtype();
  arguments_->emplace_back(broadcast(out, {shape_.batches, shape_.m, shape_.n}));
}

void GemmCall::add_input(std::string_view name, const LaunchArgument& input,
                         const TensorView& out) {
  const TensorView* view = as_tensor(input);
  if (view == nullptr) {
    arguments_->push_back(input);
    return;
  }
  if (view->dtype() == boolean) checks_.refuse("'{}' holds booleans; pass them as u8", name);
  checks_.broadcasts({name, *view}, {"out", groups_ ? tensor(output_index()) : out});
  const TensorView spread = broadcast(*view, {shape_.batches, shape_.m, shape_.n});
  checks_.same_or_apart({"out", tensor(output_index())}, {name, spread});
  arguments_->emplace_back(spread);
}

const TensorView& GemmCall::tensor(std::size_t i) const { return *as_tensor((*arguments_)[i]); }
std::size_t GemmCall::output_index() const { return config_.b_count() == 2 ? 3 : 2; }

/// Batches that share their weights and follow one another are one taller product, with fuller
/// tiles.
void GemmCall::fold_batches() {
  const auto is_weight = [&](std::size_t i) { return i > 0 && i < output_index(); };
  for (std::size_t i = 0; i < arguments_->size(); ++i) {
    const TensorView* view = as_tensor((*arguments_)[i]);
    if (view == nullptr || (!is_weight(i) && shape_.m == 1)) continue;
    if (view->stride(0) != (is_weight(i) ? 0 : shape_.m * view->stride(1))) return;
  }
  if (shape_.m * shape_.batches > most_extent) return;
  for (std::size_t i = 0; i < arguments_->size(); ++i) {
    const TensorView* view = as_tensor((*arguments_)[i]);
    if (view == nullptr) continue;
    (*arguments_)[i] = is_weight(i)
                           ? view->slice(0, 0, 1)
                           : TensorView(view->data(), view->dtype(),
                                        {1, shape_.batches * shape_.m, view->extent(2)},
                                        {0, view->stride(shape_.m == 1 ? 0 : 1), view->stride(2)});
  }
  shape_.m *= std::exchange(shape_.batches, 1);
}

/// A column-major output is the row-major output of the transposed product.
void GemmCall::transpose() {
  std::swap((*arguments_)[0], (*arguments_)[1]);
  std::swap(shape_.m, shape_.n);
  for (std::size_t i = output_index(); i < arguments_->size(); ++i) {
    if (as_tensor((*arguments_)[i]) != nullptr) (*arguments_)[i] = tensor(i).transposed();
  }
  config_.transposed = true;
  if (config_.b_dtype) std::swap(config_.dtype, *config_.b_dtype);
}

void GemmCall::describe_inputs() {
  for (std::size_t i = output_index() + 1; i < arguments_->size(); ++i) {
    InputKind& kind = config_.inputs.at(static_cast<std::size_t>(config_.input_count++));
    const TensorView* view = as_tensor((*arguments_)[i]);
    if (view == nullptr) continue;
    kind = {.dtype = view->dtype(),
            .is_tensor = true,
            .varies_by_row = view->stride(1) != 0,
            .varies_by_column = view->stride(2) != 0,
            .pairs = shape_.n % 2 == 0 &&
                     view->has_aligned_lines(2, static_cast<int>(bytes_of(view->dtype(), 2)))};
    // A piece of an 8-bit output is wider than a strip.
    const bool has_plain_stages = !shape_.method.needs_registers() && !shape_.has_narrow_output &&
                                  shape_.method.grouping == Grouping::none;
    kind.stageable = shape_.cores == TensorCores::wgmma && shape_.stageable_bytes == 0 &&
                     has_plain_stages && kind.varies_by_row && kind.pairs &&
                     (is_half(kind.dtype) || kind.dtype == f32) && tma_can_load(*view);
    if (kind.stageable) shape_.stageable_bytes = byte_width(kind.dtype);
    if (kind.varies_by_column)
      (kind.varies_by_row ? shape_.bytes_per_element : shape_.bytes_per_column) +=
          held_bytes(kind.dtype);
  }
}

void GemmCall::prepare(const std::optional<GemmTuning>& forced, bool portable) {
  config_.target = device_->target();
  shape_.cores = preferred_cores(*device_, portable);
  Method& method = shape_.method;
  if (shape_.cores == TensorCores::tcgen05 && !method.micro_scale)
    shape_.cores = method.needs_registers() ? TensorCores::mma_sync
                                            : best_tensor_cores(config_.target, config_.dtype);
  config_.method = method;
  // The other tensor cores' kernels always add in order.
  config_.batch_invariant =
      shape_.batch_invariant && best_tensor_cores(config_.target) == TensorCores::wgmma;
  shape_.operand_bits = bit_width(config_.dtype);
  shape_.cluster_blocks = device_->limits().cluster_blocks;
  if (std::max({shape_.batches, shape_.m, shape_.n, shape_.k}) > most_extent) {
    checks_.refuse("M, N, K and the batch are {}, {}, {} and {}, but each must be at most {}",
                   shape_.m, shape_.n, shape_.k, shape_.batches, most_extent);
  }
  // A user's epilogue can tell batches from rows.
  const bool is_plain =
      loop_scales_.empty() && prepared_.empty() && !out_scales_ && !method.groups_rows();
  if (shape_.batches > 1 && !config_.user && is_plain && !groups_) fold_batches();
  const TensorView& out = tensor(output_index());
  if (is_plain && !method.packing && config_.b_count() == 1 && further_.empty() &&
      out.stride(1) == 1 && shape_.m > 1 && !tma_can_store(out))
    transpose();
  shape_.stores_by_tma = config_.stores_by_tma = tma_can_store(tensor(output_index()));
  describe_inputs();
  if (out_scales_)
    for_each_tensor([&](const TensorView& other) {
      checks_.apart({"out_scales", *out_scales_}, {"out or an input", other});
    });

  // The tensor cores transpose only 16-bit elements.
  std::optional<int> axis;
  if (!is_half(config_.dtype) || method.packing) axis = 1;
  if (method.grouping == Grouping::depth) axis = 0;
  // A group can start at any row, and a copy only at a multiple of 16 bytes.
  shape_.a = access_to(tensor(0), method.groups_rows() ? 1 : axis);
  shape_.b = access_to(tensor(1), axis);
  config_.a_axis = shape_.a.axis;
  config_.b_axis = shape_.b.axis;
  if (!config_.empty_sum && out.size() > 0) {
    repacks_ = {shape_.a.alignment == 0, shape_.b.alignment == 0,
                config_.b_count() == 2 && !tma_can_load(tensor(2), 1 + config_.b_axis)};
  }
  for (MatrixAccess* access : {&shape_.a, &shape_.b}) {
    if (access->alignment == 0) access->alignment = 128;
  }

  choose(forced);
}

void GemmCall::choose(const std::optional<GemmTuning>& forced) {
  is_forced_ = forced.has_value();
  std::optional<GemmTuning> tuning = forced;
  if (!tuning && config_.user)
    tuning = stored_tuning<GemmTuning>(checks_, *device_, [&] { return name(); });
  if (!tuning) tuning = stored_tuning<GemmTuning>(checks_, *device_, [&] { return plain_name(); });
  if (tuning) check_tuning(checks_, *tuning, shape_, config_.target);
  config_.tuning = tuning ? *tuning : choose_tuning(shape_, device_->multiprocessors());
  if (!forced && config_.tuning.splits > 1 && workspace_ &&
      workspace_->bytes < plan().workspace_bytes) {
    shape_.has_workspace = false;
    config_.tuning = choose_tuning(shape_, device_->multiprocessors());
  }
  if (config_.empty_sum) {
    config_.tuning = {.tile_m = 128,
                      .tile_n = 128,
                      .schedule = shape_.cores == TensorCores::wgmma ? GemmSchedule::cooperative
                                                                     : GemmSchedule::portable,
                      .cluster = 1};
  }
  config_.ragged = is_ragged(config_.tuning);
  if (block_count(config_.tuning, shape_) > INT32_MAX) {
    checks_.refuse("an output of {} has more than 2^31 tiles",
                   to_string(tensor(output_index()).shape()));
  }
}

/// Unless a kernel of this call writes them, or loading them takes more than TMA.
void GemmCall::load_weights_early() {
  const Method& method = config_.method;
  config_.loads_b_early = shape_.cores == TensorCores::wgmma && !config_.transposed &&
                          !config_.empty_sum && !repacks_[1] && !repacks_[2] && prepared_.empty() &&
                          method.grouping == Grouping::none && !method.has_helpers() &&
                          !method.packing;
  // The cost model leaves half of each multiprocessor for the next kernel. With a long K, it is
  // worth more for holding this one's weights.
  constexpr std::int64_t long_k = 8192;
  const GemmTuning halved{config_.tuning.tile_m, 64, GemmSchedule::split_k, 2, 0, true};
  if (config_.loads_b_early && !is_forced_ && config_.tuning == halved && halved.tile_m <= 64 &&
      shape_.k >= long_k && block_count(halved, shape_) <= device_->multiprocessors() &&
      choose_tuning(shape_, device_->multiprocessors()) == halved)
    config_.tuning.cluster = 4;
}

bool GemmCall::is_ragged(const GemmTuning& tuning) const {
  const auto ends_within_a_vector = [&](std::size_t matrix, int axis) {
    return bytes_of(tensor(matrix).dtype(), tensor(matrix).extent(1 + axis)) % 16 != 0;
  };
  return (tuning.schedule == GemmSchedule::portable || config_.method.copies_operands()) &&
         (ends_within_a_vector(0, config_.a_axis) || ends_within_a_vector(1, config_.b_axis));
}

void GemmCall::want_other_lengths(WantedKernels& wanted) const {
  // One row is aligned whatever its length.
  if (is_half(config_.dtype) && bytes_of(config_.dtype, shape_.k) % 16 != 0)
    wanted.add(*device_, repack_kernel, config_.target);
  if (is_forced_ || config_.empty_sum || out_scales_ || config_.joined) return;
  GemmConfig config = config_;
  for (const GemmTuning& tuning : tunings_for_any_extents(shape_)) {
    config.tuning = tuning;
    config.ragged = is_ragged(tuning);
    config.for_product([&](const GemmConfig& own) { wanted.add(*device_, gemm_kernel, own); });
    if (tuning.splits > 1) wanted.add(*device_, combine_kernel, config.for_combining());
  }
}

GemmPlan GemmCall::plan() const {
  GemmPlan plan{
      .tuning = config_.tuning,
      .repacks_a = false,
      .repacks_b = false,
      .stores_by_tma = config_.stores_by_tma && config_.tuning.schedule != GemmSchedule::portable,
      .workspace_bytes = config_.tuning.splits > 1 ? Scratch::bytes_for(sums()) : 0};
  plan.workspace_bytes += further_.workspace_bytes(config_) + prepared_.workspace_bytes() +
                          prepared_scales_.workspace_bytes();
  if (config_.method.grouping != Grouping::none)
    plan.workspace_bytes += Scratch::bytes_for(group_table());
  if (quantizes_later()) plan.workspace_bytes += Scratch::bytes_for(unquantized());
  for (std::size_t i = 0; i < output_index(); ++i) {
    if (!repacks_.at(i)) continue;
    ((i == 0) != config_.transposed ? plan.repacks_a : plan.repacks_b) = true;
    plan.workspace_bytes +=
        Scratch::bytes_for(with_axis_last(tensor(i), i == 0 ? config_.a_axis : config_.b_axis));
  }
  return plan;
}

void GemmCall::run(const Stream& stream) {
  if (tensor(output_index()).size() == 0) return further_.finish(stream);
  if (WantedKernels* wanted = WantedKernels::current()) want_other_lengths(*wanted);
  // Tracing runs the user's epilogue, which could make a call of its own.
  std::vector<LaunchArgument> kept = std::move(*arguments_);
  const bool is_later = quantizes_later();
  std::optional<GemmConfig> in_f32;
  const GemmConfig& config = is_later ? in_f32.emplace(product_config()) : config_;
  const Function function =
      config.for_product([&](const GemmConfig& own) { return device_->load(gemm_kernel, own); });
  std::optional<Function> combine;
  if (config.tuning.splits > 1) combine = device_->load(combine_kernel, config.for_combining());
  *arguments_ = std::move(kept);

  const std::size_t bytes = plan().workspace_bytes;
  Scratch scratch(checks_, stream, workspace_, bytes, {{"out", tensor(output_index())}});
  if (bytes > 0 && workspace_)
    for_each_tensor([&](const TensorView& view) { scratch.require_apart({"an input", view}); });
  if (out_scales_) scratch.require_apart({"out_scales", *out_scales_});
  prepared_.run(scratch, stream, *arguments_);
  prepared_scales_.run(scratch, stream, loop_scales_);
  if (repacks_ != decltype(repacks_){}) repack(scratch, stream);
  // Unread, but they must pass the launch's checks.
  for (std::size_t i = 0; config_.empty_sum && i < output_index(); ++i)
    (*arguments_)[i] = tensor(i).slice(2, 0, 0);
  further_.add_arguments(config_, scratch, *device_, *arguments_);

  std::vector<LaunchArgument> later;
  if (is_later) {
    const TensorView out = tensor(output_index());
    later = {broadcast(scratch.like(unquantized()), out.shape()), out};
    (*arguments_)[output_index()] = later[0];
  }
  if (out_scales_) (is_later ? later : *arguments_).emplace_back(*out_scales_);
  if (config_.method.grouping != Grouping::none) {
    const TensorView table = scratch.like(group_table());
    make_group_table(table, stream);
    arguments_->emplace_back(table);
    if (is_later) later.emplace_back(table);
    if (config_.method.grouping == Grouping::gathered_rows)
      arguments_->emplace_back(groups_.value().gather.value());
  }

  if (combine) {
    run_splits(function, *combine, scratch.like(sums()), stream);
  } else {
    arguments_->insert(arguments_->end(), loop_scales_.begin(), loop_scales_.end());
    if (joined_ != nullptr) {
      (*arguments_)[1] = (*joined_)[0];
      arguments_->insert(arguments_->begin() + 2, joined_->begin() + 1, joined_->end());
    }
    function.launch(stream, blocks_to_launch(config_.tuning, shape_, function), *arguments_);
  }
  if (is_later) {
    const GemmConfig own = config_.for_quantizing();
    GemmShape one_matrix = shape_;
    one_matrix.b_count = 1;
    device_->load(quantizing_kernel, own)
        .launch(stream, block_count(own.tuning, one_matrix), later);
  }
  further_.finish(stream);
}

void GemmCall::for_each_tensor(const std::function<void(const TensorView&)>& use) const {
  for (const auto* list : {&std::as_const(*arguments_), &loop_scales_}) {
    for (const LaunchArgument& argument : *list) {
      const TensorView* view = as_tensor(argument);
      if (view != nullptr && view->data() != nullptr) use(*view);
    }
  }
  std::ranges::for_each(sources_, use);
}

void GemmCall::repack(Scratch& scratch, const Stream& stream) {
  auto& copies = emptied_arguments<Scratch>();
  std::int64_t all_blocks = 0;
  for (std::size_t i = 0; i < repacks_.size(); ++i) {
    TensorView from(nullptr, u16, {0, 0, 0});
    TensorView to = from;
    if (repacks_.at(i)) {
      const int axis = i == 0 ? config_.a_axis : config_.b_axis;
      const TensorView given = with_axis_last(tensor(i), axis);
      const TensorView distinct = without_repeats(given);
      const TensorView packed = scratch.like(distinct);
      (*arguments_)[i] = with_axis_last(broadcast(packed, given.shape()), axis);
      if (bit_width(packed.dtype()) != 16) {
        transposing_copy().launch(stream,
                                  packed.extent(0) *
                                      ceil_div(packed.extent(1), transposed_tile[0]) *
                                      ceil_div(packed.extent(2), transposed_tile[1]),
                                  {distinct, packed});
      } else if (packed.size() > INT32_MAX) {
        copy(distinct, packed, stream);
      } else {
        from = {distinct.data(), u16, distinct.shape(), distinct.strides()};
        to = {packed.data(), u16, padded_shape(packed)};
      }
    }
    const std::int64_t blocks = ceil_div(bytes_of(u16, to.size()), 16 * repack_threads);
    copies.insert(copies.end(), {from, to, blocks});
    all_blocks += blocks;
  }
  if (all_blocks > 0)
    device_->load(repack_kernel, config_.target).launch(stream, all_blocks, copies);
}

TensorView GemmCall::sums() const {
  return {
      nullptr, f32, {shape_.batches * config_.tuning.splits, shape_.m, ceil_div(shape_.n, 4) * 4}};
}

void GemmCall::run_splits(const Function& product, const Function& combine, const TensorView& sums,
                          const Stream& stream) {
  auto& own = emptied_arguments<Function>();
  own.assign({tensor(0), tensor(1), sums});
  own.insert(own.end(), loop_scales_.begin(), loop_scales_.end());
  product.launch(stream, block_count(config_.tuning, shape_), own);
  const std::int64_t splits = config_.tuning.splits;
  (*arguments_)[1] =
      TensorView(sums.data(), f32, {shape_.batches, splits, shape_.m, sums.extent(2)},
                 {splits * sums.stride(0), sums.stride(0), sums.stride(1), 1});
  combine.launch(
      stream,
      shape_.batches * ceil_div(shape_.m, combined_rows) * ceil_div(shape_.n, combined_columns),
      std::span<const LaunchArgument>(*arguments_).subspan(1));
}

ProblemName GemmCall::name() const {
  if (!config_.user) return plain_name();
  return ProblemName("{} epilogue={}", plain_name().text(), config_.user->name());
}

ProblemName GemmCall::plain_name() const {
  const Method& method = config_.method;
  constexpr std::array groupings{"", " grouped", " gathered", " grouped-along-k"};
  const ProblemName scales =
      method.packing
          ? ProblemName(" packed={}", method.packing->is_mxfp4 ? 0 : method.packing->group)
      : method.micro_scale ? ProblemName(" scales={}", to_string(*method.micro_scale))
      : method.has_block_scales()
          ? ProblemName(" scales={},{}", method.scaled_rows[0], method.scaled_rows[1])
          : ProblemName("{}", method.promotes ? " promoted" : "");
  return ProblemName("{} {}>{} batches={} m={} n={} k={} contiguous={}{} extra={},{}{}{}{}{}",
                     config_.b_count() == 2 ? "gemm_swiglu" : "gemm", to_string(config_.dtype),
                     to_string(config_.out_dtype), shape_.batches, shape_.m, shape_.n,
                     config_.empty_sum ? 0 : shape_.k, shape_.a.axis == 1 ? 'k' : 'm',
                     shape_.b.axis == 1 ? 'k' : 'n', shape_.bytes_per_element,
                     shape_.bytes_per_column,
                     shape_.cores != best_tensor_cores(config_.target) ? " portable" : "",
                     shape_.batch_invariant ? " invariant" : "", scales.text(),
                     groupings.at(static_cast<std::size_t>(method.grouping)));
}

std::vector<GemmTuning> GemmCall::candidates() const {
  // Each takes about half a second to compile.
  constexpr std::size_t most = 32;
  std::vector<GemmTuning> tunings = candidate_tunings(shape_, device_->multiprocessors());
  tunings.resize(std::min(tunings.size(), most));
  return tunings;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
