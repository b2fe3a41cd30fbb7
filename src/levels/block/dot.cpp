#include "levels/block/values.hpp"

#include <numeric>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

/// Whether the tensor cores can take it from where it is.
bool is_readable(const BlockState& factor, Storage::Use use, const Product& product) {
  if (!factor.shared) return false;
  const int k_axis = use == Storage::Use::first_factor ? 1 : 0;
  return !product.needs_k_contiguous() || product.cores() == TensorCores::mma_sync ||
         factor.shared->layout().layout.mode(k_axis)(1) == 1;
}

SharedTensor in_shared_memory(const BlockState& factor, Storage::Use use, const Product& product) {
  Pass& pass = Pass::current();
  if (factor.shared && is_readable(factor, use, product)) return *factor.shared;
  note(detail::text("its ", use == Storage::Use::first_factor ? "first" : "second",
                    factor.shared ? " factor is transposed by threads; store it contiguous along K"
                                  : " factor goes from registers to shared memory"));
  return pass.storage().share(pass.own_tile(factor), use);
}

Tile addend(const BlockState& c, const TileLayout& layout) {
  Pass& pass = Pass::current();
  pass.storage().in_flight().free(InFlight::Claim::step(c.step));
  return pass.tile_of(c, layout);
}

void multiply_in_tensor_memory(BlockState& result, const SharedTensor& a, const SharedTensor& b,
                               const BlockState* c) {
  Pass& pass = Pass::current();
  const StepPlan& plan = pass.plan().of[result.step];
  const Product& product = *plan.product;
  const TmemTensor sums = pass.storage().sums(result.step);
  if (c != nullptr && !plan.in_place) {
    const Tile addend = pass.tile_of(*c, product.layout());
    // Other warps may still be reading an earlier product from these columns.
    tmem::fence_before_sync();
    role::sync();
    tmem::fence_after_sync();
    product.write(sums, addend);
  }
  pass.storage().run_products([&] { product.start(sums, a, b, c != nullptr); });
  if (!plan.in_place) result.tile.emplace(product.read(sums));
}

/// If it would have to change layout, wgmma can read it from shared memory just as well.
Product::Factor first_factor(const BlockState& a, const Product& product) {
  const TileLayout layout = product.a_layout(a.shape[1], a.type);
  if (a.shared || (a.tile && product.cores() == TensorCores::wgmma &&
                   a.tile->layout().thread_digits() != layout.thread_digits()))
    return in_shared_memory(a, Storage::Use::first_factor, product);
  return Pass::current().tile_of(a, layout);
}

void start_wgmma(int step, const BlockState& a, const Product::Factor& a_rows, const BlockState& b,
                 const SharedTensor& b_rows, const BlockState* c) {
  using Claim = InFlight::Claim;
  Pass& pass = Pass::current();
  const StepPlan& plan = pass.plan().of[step];
  const TileLayout layout = plan.product->layout();
  InFlight& in_flight = pass.storage().in_flight();
  std::optional<InFlight::Sums> sums;
  if (c != nullptr && pass.plan().of[c->step].has_one_user &&
      pass.plan().layouts[c->step] == layout)
    sums = in_flight.take_over(c->step);
  if (!sums)
    sums =
        plan.product->accumulators(c != nullptr ? std::optional(addend(*c, layout)) : std::nullopt);
  plan.product->start(*sums, a_rows, b_rows, c != nullptr);
  InFlight::Claims claims{Claim::step(step)};
  for (const std::size_t ring : plan.rings_read) claims.push_back({Claim::On::ring, ring});
  if (!is_readable(a, Storage::Use::first_factor, *plan.product) &&
      std::holds_alternative<SharedTensor>(a_rows))
    claims.push_back(Storage::claim_on(Storage::Use::first_factor));
  if (!is_readable(b, Storage::Use::second_factor, *plan.product))
    claims.push_back(Storage::claim_on(Storage::Use::second_factor));
  in_flight.add(std::move(*sums), claims,
                [result = pass.newest(), layout](const std::vector<Value>& values) {
                  result->tile.emplace(layout, values);
                });
}

bool is_window(const State& factor) { return factor->replay && factor->replay->window; }

bool overfills_shared_memory(const State& a, const State& b) {
  std::int64_t bytes = 0;
  for (const State& factor : {a, b})
    bytes += is_window(factor) ? bytes_of(factor->type, detail::element_count(factor->shape)) : 0;
  return bytes > support::portable_shared_bytes(detail::at().module.target) * 3 / 4;
}

/// Only loads can be cut at a place that the device counts, so with other factors the loop unrolls.
Block dot_in_parts(const State& a, const State& b, std::int64_t part) {
  const std::int64_t parts = a->shape[1] / part;
  note(detail::text("K is taken in ", parts, " parts of ", part, ", each loaded in its turn"));
  BlockVar sums(zeros({a->shape[0], b->shape[1]}, kit::accumulator_type(a->type)));
  if (!is_window(a) || !is_window(b)) {
    for (std::int64_t k = 0; k < parts; ++k) {
      const Block left = slice_of(a, 1, k * part, part);
      sums += dot(left, slice_of(b, 0, k * part, part));
    }
    return sums;
  }
  for (const Value k : pipelined(range(static_cast<int>(parts)))) {
    const auto& [left, left_fill] = *a->replay->window;
    const auto& [right, right_fill] = *b->replay->window;
    const Block rows = load(left.tile({a->shape[0], part}, {0, k}), left_fill);
    sums += dot(rows, load(right.tile({part, b->shape[1]}, {k, 0}), right_fill));
  }
  return sums;
}

}  // namespace

void multiply(BlockState& result, const BlockState& a, const BlockState& b, const BlockState* c) {
  Pass& pass = Pass::current();
  const Product& product = *pass.plan().of[result.step].product;
  const SharedTensor b_rows =
      in_shared_memory(b, Storage::Use::second_factor, product).transposed();
  if (product.cores() == TensorCores::tcgen05) {
    multiply_in_tensor_memory(result, in_shared_memory(a, Storage::Use::first_factor, product),
                              b_rows, c);
    return;
  }
  const Product::Factor a_rows = first_factor(a, product);
  if (product.cores() == TensorCores::wgmma)
    return start_wgmma(result.step, a, a_rows, b, b_rows, c);
  const Tile sums = c != nullptr ? addend(*c, product.layout())
                                 : Tile::full(product.layout(), product.sum_type(), 0);
  result.tile.emplace(product.by_mma_sync(sums, a_rows, b_rows));
}

}  // namespace levels

Block dot(const Block& a, const Block& b, CallSite site) {
  using levels::Kind;
  levels::Pass& pass = levels::Pass::current(site);
  const Shape& left = a.shape();
  const Shape& right = b.shape();
  const auto require = [&](bool holds, const std::string& rule) {
    if (!holds)
      detail::trace_error("dot of ", detail::shape_text(left), " and ", detail::shape_text(right),
                          ": ", rule);
  };
  require(left.size() == 2 && right.size() == 2,
          "it takes two matrices; for a batch, loop over it or give each block one");
  require(left[1] == right[0], "it takes [M,K] and [K,N]; for [N,K], use .transposed()");
  const kit::TensorCores cores = kit::best_tensor_cores(detail::at().module.target);
  const detail::ir::MmaAtom* atom = detail::ir::find_mma(cores, a.dtype());
  if (!detail::ir::can_mix(a.dtype(), b.dtype()) || atom == nullptr) {
    detail::trace_error("dot takes ", detail::ir::mma_operand_types, ", not ", a.dtype(), " and ",
                        b.dtype(), "; convert with .to()");
  }
  require(left[0] % detail::fragment_rows == 0 && left[1] % atom->k == 0 && right[1] % 8 == 0,
          detail::text("M and K must be multiples of ", detail::fragment_rows,
                       atom->k == detail::fragment_rows ? "" : detail::text(" and ", atom->k),
                       ", and N of 8"));
  const levels::State first = state_of(a, site);
  const levels::State second = state_of(b, site);
  const levels::Step step{Kind::dot,
                          {left[0], right[1]},
                          atom->accumulator,
                          {pass.step_of(*first), pass.step_of(*second)}};
  if (const std::int64_t part = std::gcd(left[1], 64);
      part < left[1] && levels::overfills_shared_memory(first, second))
    return levels::dot_in_parts(first, second, part);
  for (const Shape& factor : {left, right}) pass.padding().require_none(factor, "be multiplied");
  return Block(pass.take(step, [&](detail::BlockState& result) {
    if (pass.plan().steps[result.step].kind == Kind::moved_dot) {
      result.factors = {first, second};
    } else {
      levels::multiply(result, *first, *second, nullptr);
    }
  }));
}

}  // namespace lanewise::inline LANEWISE_ABI
