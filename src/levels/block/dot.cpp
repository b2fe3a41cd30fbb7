#include "levels/block/values.hpp"

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

SharedTensor in_shared_memory(const BlockState& factor, Storage::Use use) {
  Pass& pass = Pass::current();
  return factor.shared ? *factor.shared : pass.storage().share(pass.own_tile(factor), use);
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

}  // namespace

void multiply(BlockState& result, const BlockState& a, const BlockState& b, const BlockState* c) {
  Pass& pass = Pass::current();
  const Product& product = *pass.plan().of[result.step].product;
  const SharedTensor b_rows = in_shared_memory(b, Storage::Use::second_factor).transposed();
  if (product.cores() == TensorCores::tcgen05) {
    multiply_in_tensor_memory(result, in_shared_memory(a, Storage::Use::first_factor), b_rows, c);
    return;
  }
  const Product::Factor a_rows =
      a.shared ? Product::Factor(*a.shared) : pass.tile_of(a, product.a_layout(a.shape[1], a.type));
  const std::optional<Tile> sums =
      c != nullptr ? std::optional(pass.tile_of(*c, pass.layout_of(result))) : std::nullopt;
  result.tile.emplace(product.multiply(sums, a_rows, b_rows));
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
  require(left.size() == 2 && right.size() == 2 && left[1] == right[0],
          "it takes [M,K] and [K,N]; for [N,K], use .transposed()");
  const kit::TensorCores cores = kit::best_tensor_cores(detail::at().module.target);
  const detail::ir::MmaAtom* atom = detail::ir::find_mma(cores, a.dtype());
  if (a.dtype() != b.dtype() || atom == nullptr) {
    detail::trace_error("dot takes ", detail::ir::mma_operand_types(cores), ", not ", a.dtype(),
                        " and ", b.dtype(), "; convert with .to()");
  }
  require(left[0] % detail::fragment_rows == 0 && left[1] % atom->k == 0 && right[1] % 8 == 0,
          detail::text("M and K must be multiples of ", detail::fragment_rows,
                       atom->k == detail::fragment_rows ? "" : detail::text(" and ", atom->k),
                       ", and N of 8"));
  for (const Shape& factor : {left, right}) pass.padding().require_none(factor, "be multiplied");
  const levels::State first = state_of(a, site);
  const levels::State second = state_of(b, site);
  const levels::Step step{
      Kind::dot, {left[0], right[1]}, f32, {pass.step_of(*first), pass.step_of(*second)}};
  return Block(pass.take(step, [&](detail::BlockState& result) {
    if (pass.plan().steps[result.step].kind == Kind::moved_dot) {
      result.factors = {first, second};
    } else {
      levels::multiply(result, *first, *second, nullptr);
    }
  }));
}

}  // namespace lanewise::inline LANEWISE_ABI
