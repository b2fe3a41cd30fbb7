#include "lower/nvptx.hpp"

#include "lower/negations.hpp"

#include <lanewise/error.hpp>

#include <llvm/AsmParser/Parser.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <memory>

// CUDA's math library is embedded, so that precise math needs no file at run time.
asm(".section .rodata\n"
    ".balign 16\n"
    "lanewise_libdevice_begin:\n"
    ".incbin \"" LANEWISE_LIBDEVICE
    "\"\n"
    "lanewise_libdevice_end:\n"
    ".previous\n");
extern "C" [[gnu::visibility("hidden")]] const char lanewise_libdevice_begin;
extern "C" [[gnu::visibility("hidden")]] const char lanewise_libdevice_end;

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

constexpr const char* ptx_version = "+ptx88";

// Kernels arrive inlined and unrolled, and the assembler schedules them, so little is left to do.
constexpr const char* pipeline =
    "nvvm-reflect,always-inline,function(sroa,early-cse,instcombine<no-verify-fixpoint>,"
    "simplifycfg,"
    "reassociate,loop-mssa(loop-rotate,licm),gvn,instcombine<no-verify-fixpoint>,simplifycfg,adce),"
    "globaldce";

std::unique_ptr<llvm::TargetMachine> target_machine(const llvm::Triple& triple, Target target) {
  static const llvm::Target* const nvptx = [&] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string problem;
    const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, problem);
    if (found == nullptr) fail(ErrorKind::internal, "LLVM has no NVPTX target: ", problem);
    return found;
  }();
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(nvptx->createTargetMachine(
      triple, to_string(target), ptx_version, options, llvm::Reloc::PIC_));
}

void link_libdevice(llvm::Module& module) {
  const auto is_library = [](const llvm::Function& f) { return f.getName().starts_with("__nv_"); };
  if (llvm::none_of(module, is_library)) return;
  const llvm::StringRef bitcode(
      &lanewise_libdevice_begin,
      static_cast<std::size_t>(&lanewise_libdevice_end - &lanewise_libdevice_begin));
  auto library = llvm::getLazyBitcodeModule({bitcode, "libdevice"}, module.getContext());
  if (!library) fail(ErrorKind::internal, "libdevice: ", llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded)) {
    fail(ErrorKind::internal, "libdevice did not link");
  }
  for (llvm::Function& function : module) {
    if (function.isDeclaration() || function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      continue;
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
}

void optimise(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error problem = builder.parsePassPipeline(passes, pipeline)) {
    fail(ErrorKind::internal, "LLVM pipeline: ", llvm::toString(std::move(problem)));
  }
  passes.run(module, modules);
}

}  // namespace

std::string llvm_to_ptx(const std::string& source, Target target) {
  llvm::LLVMContext context;
  llvm::SMDiagnostic diagnostic;
  const std::unique_ptr<llvm::Module> module =
      llvm::parseAssemblyString(source, diagnostic, context);
  std::string problem;
  llvm::raw_string_ostream problems(problem);
  if (!module) diagnostic.print("", problems, false);
  if (!module || llvm::verifyModule(*module, &problems)) {
    fail(ErrorKind::internal, "LLVM rejected the generated code: ", problem);
  }

  const auto machine = target_machine(module->getTargetTriple(), target);
  module->setDataLayout(machine->createDataLayout());
  link_libdevice(*module);
  optimise(*module, *machine);

  llvm::SmallString<0> ptx;
  llvm::raw_svector_ostream out(ptx);
  llvm::legacy::PassManager code_generation;
  if (machine->addPassesToEmitFile(code_generation, out, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile)) {
    fail(ErrorKind::internal, "LLVM cannot write PTX");
  }
  code_generation.run(*module);
  return with_compared_negations_hidden(ptx);
}

std::string llvm_version() { return "LLVM " LLVM_VERSION_STRING; }

std::string llvm_identity() {
  return text("LLVM " LLVM_VERSION_STRING " libdevice " LANEWISE_LIBDEVICE_HASH " ", ptx_version,
              ' ', pipeline, ", negations hidden");
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
