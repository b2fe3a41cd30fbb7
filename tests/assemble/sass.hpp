#pragma once

// Whether each hardware op of a kernel's IR has become the instruction that was meant.

#include "runtime/files.hpp"
#include "support/tool.hpp"

#include <lanewise/runtime/compile.hpp>

#include <elf.h>
#include <fmt/format.h>

#include <set>
#include <sstream>

namespace lanewise::test {

namespace ir = detail::ir;

/// What the names of tensor-core instructions start with, for operands of a type.
inline char letter_of(DType type) {
  return is_integer(type) ? 'I' : is_fp8(type) ? 'Q' : type == e2m1 ? 'O' : 'H';
}

/// Empty for an op that is not of interest.
inline std::string instruction_for(const ir::Op& op) {
  using enum ir::Opcode;
  // clang-format off
  switch (op.opcode) {
    case mma_sync:                           return is_half(op.attribute<DType>(0)) ? "HMMA.16816.F32" : is_integer(op.attribute<DType>(0)) ? "IMMA.16832" : "MMA.16";
    case wgmma_shared: case wgmma_registers: return fmt::format("{}GMMA.64x", letter_of(op.attribute<DType>(0)));
    case tcgen05_shared:                     return fmt::format("UTC{}MMA{} gdesc", letter_of(op.attribute<DType>(1)), op.attribute(0) == 2 ? ".2CTA" : "");
    case tcgen05_scaled:                     return fmt::format("UTC{}MMA", letter_of(op.attribute<DType>(1)));
    case tcgen05_copy:                       return "UTCCP";
    case tcgen05_tmem:                       return op.attribute(0) == 2 ? "UTCHMMA.2CTA tmem" : "UTCHMMA tmem";
    case tcgen05_commit:                     return op.attribute(0) == 2 ? "UTCBAR.2CTA.MULTICAST" : "UTCBAR ";
    case tmem_load:                          return "LDTM";
    case tmem_store:                         return "STTM";
    case tma_load:                           return fmt::format("UTMALDG.{}D{}", op.operands.size() - 4, op.attribute<bool>(0) ? ".MULTICAST" : op.attribute<bool>(1) ? ".2CTA" : " ");
    case tma_store:                          return "UTMASTG";
    case try_cancel:                         return "UGETNEXTWORKID";
    case copy_async:                         return op.attribute(0) == 16 ? "LDGSTS.E.BYPASS" : "LDGSTS.E";
    case load_matrix:                        return "LDSM";
    case store_matrix:                       return "STSM";
    case fma_x2:                             return "FFMA2";
    default:                                 return "";
  }
  // clang-format on
}

inline bool uses_tensor_cores(const Kernel& kernel) {
  bool found = false;
  ir::for_each_op(detail::module_of(kernel).body, [&](const ir::Op& op) {
    found = found || instruction_for(op).find("MMA") != std::string::npos;
  });
  return found;
}

/// The instructions of a cubin, which is an ELF file.
inline std::string machine_code(const std::string& cubin) {
  const auto read = [&]<class T>(T header, std::size_t at) {
    cubin.copy(reinterpret_cast<char*>(&header), sizeof(T), at);
    return header;
  };
  const Elf64_Ehdr file = read(Elf64_Ehdr{}, 0);
  std::string code;
  for (std::size_t i = 0; i < file.e_shnum; ++i) {
    const Elf64_Shdr section = read(Elf64_Shdr{}, file.e_shoff + i * file.e_shentsize);
    if ((section.sh_flags & SHF_EXECINSTR) != 0)
      code += cubin.substr(section.sh_offset, section.sh_size);
  }
  return code;
}

/// The SASS of each cubin. nvdisasm takes twenty times as long to start as to read a kernel, so it
/// gets them all at once.
inline std::vector<std::string> disassembled(Target target,
                                             const std::vector<std::string>& cubins) {
  std::string code;
  std::vector<std::size_t> ends;
  ends.reserve(cubins.size());
  for (const std::string& cubin : cubins) ends.push_back((code += machine_code(cubin)).size());
  const detail::TemporaryFolder folder;
  detail::replace_file(folder.path() / "code", code);
  const Outcome listing = shell(fmt::format("nvdisasm --no-dataflow --binary SM{} '{}/code'",
                                            to_string(target).substr(3), folder.path().string()));
  if (listing.status != 0) throw std::runtime_error(listing.output);
  std::vector<std::string> sass(cubins.size());
  std::istringstream lines(listing.output);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t comment = line.find("/*");
    if (comment == std::string::npos) continue;
    const std::size_t address = std::stoul(line.substr(comment + 2), nullptr, 16);
    sass.at(static_cast<std::size_t>(std::ranges::upper_bound(ends, address) - ends.begin())) +=
        line;
  }
  return sass;
}

/// What is wrong, if anything is.
inline std::string sass_fault(const Kernel& kernel, const std::string& sass) {
  std::set<std::string> wanted;
  ir::for_each_op(detail::module_of(kernel).body,
                  [&](const ir::Op& op) { wanted.insert(instruction_for(op)); });
  std::erase_if(wanted,
                [&](const std::string& name) { return sass.find(name) != std::string::npos; });
  return wanted.empty() ? "" : "its SASS has no " + detail::joined(wanted, ", ");
}

}  // namespace lanewise::test
