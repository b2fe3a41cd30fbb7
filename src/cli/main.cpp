#include "commands.hpp"
#include "op_options.hpp"
#include "selftest/report.hpp"

#include <CLI/CLI.hpp>

#include <exception>
#include <iostream>

namespace {

constexpr const char* layout_help =
    R"(A layout is shape:stride, such as 8:2 or (4,(2,3)):(6,(1,2)). Functions of layouts A and B:
  coalesce(A)  flatten(A)  complement(A)  complement(A, 24)  left_inverse(A)  right_inverse(A)
  composition(A, B)  logical_divide(A, B)  zipped_divide(A, <B, B>)  zipped_divide(A, (2,3))
  logical_product(A, B)  blocked_product(A, B)  raked_product(A, B)
Outermost only:
  slice(A, (_,2))  Sw<3,3,3> o A)";

int run(int argc, char** argv) {
  CLI::App app(
      "Inspects, exports, tunes and tests Lanewise kernels. Only tune and selftest use a GPU.",
      "lanewise");
  app.set_version_flag("--version", LANEWISE_VERSION);
  app.require_subcommand(1);

  lanewise::cli::CompilerRequest compiler;
  const auto add_compiler_options = [&](CLI::App* command) {
    command->option_defaults()->always_capture_default();
    command->add_option("--target", compiler.target, "GPU instruction set");
    command->add_option("--route", compiler.route, "Compiler; LLVM if this build has it")
        ->check(CLI::IsMember({"llvm", "nvrtc"}));
  };
  const auto not_empty = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  lanewise::cli::CallRequest call;
  std::string output;

  std::string form = "ptx";
  CLI::App* emit = app.add_subcommand("emit", "Print a library kernel at one stage of compilation");
  add_compiler_options(emit);
  add_call_options(*emit, call);
  emit->add_option("--form", form, "What to print")
      ->check(CLI::IsMember({"ir", "ptx", "cuda", "cubin"}));
  emit->add_option("-o,--output", output, "File to write, instead of standard output");

  std::string name;
  CLI::App* exported =
      app.add_subcommand("export", "Write a library call's kernels as cubins with C launchers");
  add_compiler_options(exported);
  add_call_options(*exported, call);
  exported->add_option("--name", name, "Of the files and the C functions; by default the op's");
  exported->add_option("-o,--output", output, "The folder")->required()->check(not_empty);

  lanewise::cli::PrecompileRequest shipped;
  CLI::App* precompile = app.add_subcommand(
      "precompile", "Fill a folder for LANEWISE_PRECOMPILED_DIR, for calls of any size");
  add_compiler_options(precompile);
  add_precompile_options(*precompile, shipped);
  precompile->add_option("-o,--output", output, "The folder")->required()->check(not_empty);

  std::string device = "gpu";
  CLI::App* tune = app.add_subcommand(
      "tune", "Time a library call's tunings, and add the fastest to a tuning file");
  tune->option_defaults()->always_capture_default();
  add_call_options(*tune, call);
  tune->add_option("--device", device, "Where to run")->check(CLI::IsMember({"gpu", "simulator"}));
  tune->add_option("-o,--output", output, "The tuning file")->required();

  lanewise::cli::LayoutRequest shown;
  CLI::App* layout = app.add_subcommand("layout", "Evaluate a layout expression");
  layout->add_option("expression", shown.expression, "Such as 'composition((4,6):(6,1), 8:2)'")
      ->required();
  layout->add_flag("--offsets", shown.with_offsets, "Also print its offsets, in order");
  CLI::Option* svg = layout->add_option("--svg", shown.svg, "Also draw it, mode 0 downwards")
                         ->type_name("FILE")
                         ->check(not_empty);
  CLI::Option* banks = layout
                           ->add_option("--banks", shown.element_bytes,
                                        "Draw shared-memory banks, for elements this wide")
                           ->type_name("BYTES")
                           ->check(CLI::IsMember({"1", "2", "4", "8", "16"}))
                           ->needs(svg);
  layout
      ->add_option("--tile", shown.tile,
                   "Draw who holds each element, reading it as (thread,value)")
      ->type_name("ROWSxCOLUMNS")
      ->check(not_empty)
      ->needs(svg)
      ->excludes(banks);
  layout->footer(layout_help);

  CLI::App* assemble = app.add_subcommand(
      "assemble", "Compile every library kernel into the cache; fail on a spill or an advisory");
  add_compiler_options(assemble);

  lanewise::selftest::Request trial;
  CLI::App* selftest = app.add_subcommand(
      "selftest", "Check the hardware ops and every library kernel on a GPU, and print a report");
  selftest->option_defaults()->always_capture_default();
  selftest->add_option("--device", trial.device, "Where to run")
      ->check(CLI::IsMember({"gpu", "simulator"}));
  selftest->add_option("--gpu", trial.ordinal, "Which GPU");
  const CLI::Option* simulated =
      selftest->add_option("--target", trial.target, "What the simulator simulates");
  selftest->add_option("--route", trial.route, "Compiler; LLVM if this build has it")
      ->check(CLI::IsMember({"llvm", "nvrtc"}));
  selftest->add_option("--filter", trial.filter, "Run only the checks with this in their names");
  selftest->add_option("--timeout", trial.timeout_seconds, "Seconds after which a case is stopped")
      ->check(CLI::Range(1, 86400));

  try {
    app.parse(argc, argv);
    if (*simulated && trial.device == "gpu")
      throw CLI::ValidationError("--target", "a GPU has its own; add --device simulator");
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  if (*selftest) return lanewise::selftest::run(trial) ? 0 : 1;
  if (*emit) lanewise::cli::emit(call, compiler, form, output);
  if (*exported) lanewise::cli::export_call(call, compiler, name, output);
  if (*precompile) lanewise::cli::precompile(shipped, compiler, output);
  if (*tune) lanewise::cli::tune(call, device, output);
  if (*layout) lanewise::cli::show_layout(shown);
  return !*assemble || lanewise::cli::assemble_library(compiler) ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "lanewise: " << error.what() << '\n';
    return 1;
  }
}
