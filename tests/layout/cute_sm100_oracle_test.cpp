// Blackwell's descriptors and tensor-memory layouts, against what CUTLASS's headers compute.

#include "layout/cute_on_host.hpp"
#include "support/kernel_test.hpp"

#include <lanewise/ops.hpp>

#include <cute/atom/copy_traits_sm100.hpp>
#include <cute/atom/mma_traits_sm100.hpp>
#include <cutlass/detail/sm100_blockscaled_layout.hpp>

#include <set>

namespace lanewise::test {
namespace {

namespace ir = detail::ir;
using cute::UMMA::Major;
using Descriptors = std::vector<std::uint64_t>;

/// Where the simulator's shared memory starts.
constexpr std::uintptr_t first_address = 1024;

/// The widest atom that divides the contiguous extent, as CUTLASS's builders choose.
template <Major Order, int Contiguous>
auto atom() {
  using namespace cute::UMMA;
  using T = cute::half_t;
  constexpr bool by_k = Order == Major::K;
  if constexpr (Contiguous % 64 == 0) {
    return std::conditional_t<by_k, Layout_K_SW128_Atom<T>, Layout_MN_SW128_Atom<T>>();
  } else if constexpr (Contiguous % 32 == 0) {
    return std::conditional_t<by_k, Layout_K_SW64_Atom<T>, Layout_MN_SW64_Atom<T>>();
  } else {
    return std::conditional_t<by_k, Layout_K_SW32_Atom<T>, Layout_MN_SW32_Atom<T>>();
  }
}

/// One for each 16 along K.
template <Major Order, int Rows, int Depth>
Descriptors cutlass_descriptors() {
  using namespace cute;
  const auto order = std::conditional_t<Order == Major::K, Step<_1, _2>, Step<_2, _1>>();
  const auto layout = tile_to_shape(atom<Order, Order == Major::K ? Depth : Rows>(),
                                    cute::Shape<Int<Rows>, Int<Depth>>(), order);
  const Tensor whole = make_tensor(make_smem_ptr(std::bit_cast<half_t*>(first_address)), layout);
  Descriptors all;
  for (int k = 0; k < Depth / 16; ++k) {
    all.push_back(UMMA::make_umma_desc<Order>(
        local_tile(whole, cute::Shape<Int<Rows>, _16>(), make_coord(0, k))));
  }
  return all;
}

const detail::ir::MmaAtom& atom_of(DType type) {
  return detail::ir::mma_atom(detail::ir::TensorCores::tcgen05, type);
}

Descriptors our_descriptors(const Shape& shape, int contiguous_axis, DType type = f16) {
  const Device device = Device::simulator(Target::sm_100a);
  const int step = atom_of(type).k;
  const DeviceTensor words(device, u32, {shape[1] / step, 2});
  run_on(device, {.target = Target::sm_100a, .threads = 1}, 1, {words}, [&](const Tensors& t) {
    const detail::MatrixDescriptors pieces(
        SharedTensor("matrix", SharedLayout::swizzled(type, shape, contiguous_axis)),
        atom_of(type));
    for (std::int64_t k = 0; k < shape[1] / step; ++k) {
      store(t[0](k, 0), pieces.piece(0, shape[0], step * k).low);
      store(t[0](k, 1), pieces.piece(0, shape[0], step * k).high);
    }
  });
  Descriptors all(static_cast<std::size_t>(shape[1] / step));
  words.buffer().read(std::as_writable_bytes(std::span(all)));
  return all;
}

/// An operand's rows, whether they are contiguous, and its descriptor less the address.
using Form = std::tuple<std::uint64_t, bool, std::uint64_t>;

template <Major Order, int Depth, int... Rows>
void compare(std::set<Form>& forms) {
  const auto one = [&](int rows, const Descriptors& theirs) {
    EXPECT_EQ(our_descriptors({rows, Depth}, Order == Major::K ? 1 : 0), theirs)
        << rows << " x " << Depth;
    forms.insert({rows, Order == Major::MN, theirs[0] >> 16});
  };
  (one(Rows, cutlass_descriptors<Order, Rows, Depth>()), ...);
}

template <class T, int M, int... N>
void add_instructions(std::set<std::uint64_t>& all) {
  using cute::UMMA::make_instr_desc;
  (all.insert({std::uint32_t(make_instr_desc<T, T, float, M, N, Major::K, Major::K>()),
               std::uint32_t(make_instr_desc<T, T, float, M, N, Major::K, Major::MN>()),
               std::uint32_t(make_instr_desc<T, T, float, M, N, Major::MN, Major::MN>())}),
   ...);
}

/// The forms of a product's operands in shared memory. A low word is an address plus a constant.
std::vector<Form> forms_of(const ir::Module& module, const ir::Op& product,
                           const std::map<ir::ValueId, std::uint64_t>& added) {
  cute::UMMA::InstrDescriptor fields{};
  fields.desc_ = static_cast<std::uint32_t>(module.values[product.operands[3]].bits);
  const auto bits = [&](std::size_t low) {
    const auto constant = added.find(product.operands[low]);
    return module.values[product.operands[low + 1]].bits << 16 |
           (constant == added.end() ? 0 : constant->second >> 16);
  };
  const auto blocks = product.attribute<unsigned>(0);
  std::vector<Form> forms{{fields.n_dim_ * 8U / blocks, fields.b_major_ != 0, bits(1)}};
  if (product.opcode == ir::Opcode::tcgen05_shared)
    forms.emplace_back(fields.m_dim_ * 16U / blocks, fields.a_major_ != 0, bits(5));
  return forms;
}

TEST(CuteOracle, EveryShippedBlackwellDescriptor) {
  std::set<Form> forms;
  compare<Major::K, 64, 32, 64, 96, 128, 256>(forms);
  compare<Major::K, 96, 64, 128>(forms);
  compare<Major::K, 128, 64, 128>(forms);
  compare<Major::MN, 64, 32, 64, 96, 128, 256>(forms);
  compare<Major::MN, 128, 64, 96, 128>(forms);
  std::set<std::uint64_t> instructions;
  add_instructions<cute::half_t, 128, 32, 64, 96, 128, 256>(instructions);
  add_instructions<cute::bfloat16_t, 128, 32, 64, 96, 128, 256>(instructions);
  add_instructions<cute::half_t, 256, 64, 128, 192, 256>(instructions);
  add_instructions<cute::bfloat16_t, 256, 64, 128, 192, 256>(instructions);

  int products = 0;
  for (const auto& variant : catalog::variants(Target::sm_100a)) {
    const Kernel kernel = variant();
    const ir::Module& module = detail::module_of(kernel);
    std::map<ir::ValueId, std::uint64_t> added;
    ir::for_each_op(module.body, [&](const ir::Op& op) {
      if (op.opcode == ir::Opcode::add) added[op.results[0]] = module.values[op.operands[1]].bits;
      if (op.opcode != ir::Opcode::tcgen05_shared && op.opcode != ir::Opcode::tcgen05_tmem) return;
      ++products;
      EXPECT_TRUE(instructions.contains(module.values[op.operands[3]].bits)) << kernel.name();
      for (const Form& form : forms_of(module, op, added))
        EXPECT_TRUE(forms.contains(form)) << kernel.name() << testing::PrintToString(form);
    });
  }
  EXPECT_GT(products, 500);
}

TEST(CuteOracle, EachFieldOfTheInstructionDescriptor) {
  using cute::UMMA::make_instr_desc;
  using Half = cute::half_t;
  using Brain = cute::bfloat16_t;
  EXPECT_EQ(detail::instruction_descriptor(atom_of(f16), atom_of(f16), 256, 192, true, false),
            std::uint32_t(make_instr_desc<Half, Half, float, 256, 192, Major::MN, Major::K>()));
  EXPECT_EQ(detail::instruction_descriptor(atom_of(bf16), atom_of(bf16), 128, 96, false, true),
            std::uint32_t(make_instr_desc<Brain, Brain, float, 128, 96, Major::K, Major::MN>()));
}

template <class A, class B, class Sums>
void expect_descriptor(DType a, DType b) {
  EXPECT_EQ(detail::instruction_descriptor(atom_of(a), atom_of(b), 256, 96, false, false),
            std::uint32_t(cute::UMMA::make_instr_desc<A, B, Sums, 256, 96, Major::K, Major::K>()))
      << to_string(a) << " by " << to_string(b);
}

template <class A, class B, class Scale>
void expect_scaled_descriptor(DType a, DType b, DType scale) {
  for (std::uint32_t first = 0; first < 4; ++first) {
    // CUTLASS takes the first scale's place from the top bits of its address.
    const std::uint64_t theirs =
        cute::UMMA::make_runtime_instr_desc_block_scaled<A, B, float, Scale, 128, 256, Major::K,
                                                         Major::K>(first << 30, first << 30);
    EXPECT_EQ(detail::scaled_descriptor(*ir::find_scaled_mma(a, scale),
                                        *ir::find_scaled_mma(b, scale), 256, first),
              theirs >> 32)
        << to_string(a) << " with " << to_string(scale);
  }
}

TEST(CuteOracle, InstructionDescriptorsOfNarrowTypes) {
  using E4 = cutlass::float_e4m3_t;
  using E5 = cutlass::float_e5m2_t;
  using E2 = cutlass::float_e2m1_t;
  expect_descriptor<E4, E5, float>(e4m3, e5m2);
  expect_descriptor<E5, E4, float>(e5m2, e4m3);
  expect_descriptor<std::int8_t, std::uint8_t, std::int32_t>(i8, u8);
  expect_descriptor<std::uint8_t, std::int8_t, std::int32_t>(u8, i8);
  expect_descriptor<cutlass::tfloat32_t, cutlass::tfloat32_t, float>(tf32, tf32);
  expect_scaled_descriptor<E4, E5, cutlass::float_ue8m0_t>(e4m3, e5m2, e8m0);
  expect_scaled_descriptor<E2, E2, cutlass::float_ue8m0_t>(e2m1, e2m1, e8m0);
  expect_scaled_descriptor<E2, E2, cutlass::float_ue4m3_t>(e2m1, e2m1, e4m3);
}

TEST(CuteOracle, OperandsOfEveryWidthHaveTheDescriptorsOfTheirBytes) {
  for (const DType type : {e4m3, i8, tf32})
    EXPECT_EQ(our_descriptors({128, elements_in(type, 128)}, 1, type),
              (cutlass_descriptors<Major::K, 128, 64>()))
        << to_string(type);
}

TEST(CuteOracle, ScalesInSharedMemory) {
  constexpr int block = 16;
  const auto theirs =
      cute::tile_to_shape(cutlass::detail::Sm1xxBlockScaledBasicChunk<block>::SfAtom(),
                          cute::Shape<cute::_256, cute::_256>(), cute::Step<cute::_1, cute::_2>());
  const Layout ours = tcgen05::scale_layout(e4m3, {256, 256 / block}).layout;
  for (int row = 0; row < 256; ++row) {
    for (int k = 0; k < 256; ++k)
      ASSERT_EQ(ours.mode(0)(row) + ours.mode(1)(k / block), theirs(row, k)) << row << ' ' << k;
  }
}

/// Each of a thread's words, from the bit at which CUTLASS finds it among the instruction's rows.
template <class Load>
void expect_layout(const TileLayout& ours) {
  const typename cute::Copy_Traits<Load>::DstLayout theirs;
  const auto row_bits = static_cast<int>(32 * ours.shape()[1]);
  ASSERT_EQ(cute::size<1>(theirs), 32 * ours.value_count());
  for (int thread = 0; thread < 32; ++thread) {
    for (int value = 0; value < ours.value_count(); ++value) {
      const int bit = theirs(thread, 32 * value);
      ASSERT_EQ(ours.thread_coordinate(thread, 0) + ours.value_coordinate(value, 0),
                bit / row_bits);
      ASSERT_EQ(ours.thread_coordinate(thread, 1) + ours.value_coordinate(value, 1),
                bit % row_bits / 32);
    }
  }
}

TEST(CuteOracle, TensorMemoryLoads) {
  expect_layout<cute::SM100_TMEM_LOAD_32dp32b32x>(tmem::row_layout({32, 32}));
  expect_layout<cute::SM100_TMEM_LOAD_32dp32b16x>(tmem::row_layout({32, 16}));
  expect_layout<cute::SM100_TMEM_LOAD_16dp256b4x>(warp::mma_layout({16, 32}));
  expect_layout<cute::SM100_TMEM_LOAD_16dp256b2x>(warp::mma_layout({16, 16}));
}

/// `Fragment` places a [128, Columns] matrix of `type`.
template <class Fragment, int Columns>
void expect_placement(DType type) {
  using namespace cute;
  const auto theirs =
      Fragment::make(make_shape(cute::Shape<_128, Int<Columns>>(), _1(), _1())).layout();
  const Device device = Device::simulator(Target::sm_100a);
  const DeviceTensor offsets(device, u32, {128, Columns / 2});
  run_on(device, {.target = Target::sm_100a}, 1, {offsets}, [&](const Tensors& t) {
    const TensorMemory memory;
    block::sync();
    const TmemTensor all = memory.tensor().as(type);
    for (const Value pair : range(Columns / 2))
      store(t[0](thread::index(), pair),
            all.window({1, 2}, {thread::index(), 2 * pair}).address() - all.address());
    memory.release();
  });
  // CUTLASS counts in elements, and the hardware in words.
  EXPECT_EQ(offsets.read(), sequence(64 * Columns, [&](std::int64_t i) {
              const auto place = static_cast<int>(2 * i);
              return theirs(make_coord(place / Columns, place % Columns), 0, 0) * byte_width(type) /
                     4;
            }));
}

TEST(CuteOracle, MatricesInTensorMemory) {
  using namespace cute::UMMA;
  expect_placement<tmem_frg_1sm<float>, 256>(f32);
  expect_placement<tmem_frg_2sm<float>, 192>(f32);
  expect_placement<tmem_frg_1sm<cute::half_t, cute::half_t, TmemAllocMode::NonInterleaved>, 16>(
      f16);
}

}  // namespace
}  // namespace lanewise::test
