#include "op_options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace lanewise::cli {
namespace {

CLI::IsMember is_op() {
  std::vector<std::string> names;
  for (const api::Op* op : api::library_ops()) names.emplace_back(op->name);
  return CLI::IsMember(names);
}

CLI::IsMember is_type() {
  std::set<std::string> names;
  for (const api::Op* op : api::library_ops()) {
    for (const DType type : op->examples.types) names.insert(to_string(type));
  }
  return CLI::IsMember(names);
}

std::string flag_of(std::string_view name) {
  std::string flag = "--" + std::string(name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

/// Adds the option unless another op has, and says in its help that this op takes it.
void share(CLI::App& command, std::string_view name, const std::string& help,
           const std::function<void(const std::string& flag)>& add) {
  const std::string flag = flag_of(name);
  if (command.get_option_no_throw(flag) == nullptr)
    add(name.size() == 1 ? fmt::format("-{},{}", name, flag) : flag);
  CLI::Option* option = command.get_option(flag);
  const std::string before = option->get_description();
  option->description(before.empty() ? help : before + "; " + help);
}

void add_own_option(CLI::App& command, const std::string& flag, const api::Parameter& row,
                    CallRequest& request) {
  const auto keep = [&request, name = row.name](const auto& value) {
    request.options[name] = value;
  };
  switch (row.kind) {
    case api::ParameterKind::flag:
      command.add_flag_function(flag, [keep](std::int64_t count) { keep(count > 0); });
      break;
    case api::ParameterKind::integer:
      command.add_option_function<std::int64_t>(flag, keep);
      break;
    case api::ParameterKind::number:
      command.add_option_function<double>(flag, keep);
      break;
    case api::ParameterKind::text:
      command.add_option_function<std::string>(flag, keep);
      break;
    case api::ParameterKind::input:
    case api::ParameterKind::output:
    case api::ParameterKind::output_type:
      throw Error(ErrorKind::internal, flag + " cannot be an option of the tool");
  }
}

}  // namespace

void add_call_options(CLI::App& command, CallRequest& request) {
  command.add_option("op", request.op, "The call, on row-major tensors and weights [N,K]")
      ->required()
      ->check(is_op());
  command.add_option("--dtype", request.dtype, "Element type")->check(is_type());
  for (const api::Op* op : api::library_ops()) {
    for (const api::Size& size : op->examples.sizes) {
      if (size.only_to_precompile) continue;
      std::string help = fmt::format("{}: {}", op->name, size.meaning);
      if (size.fallback > 0) help += fmt::format(" ({})", size.fallback);
      const auto keep = [&request, name = size.name](std::int64_t value) {
        request.sizes[name] = value;
      };
      share(command, size.name, help, [&](const std::string& flag) {
        command.add_option_function<std::int64_t>(flag, keep)
            ->check(CLI::Range(std::int64_t{1}, std::int64_t{INT32_MAX}));
      });
    }
  }
  for (const api::Op* op : api::library_ops()) {
    for (const api::Parameter& row : op->parameters) {
      if (row.is_tensor() || row.set == nullptr || row.is_only_for_python) continue;
      share(command, row.name, std::string(op->name),
            [&](const std::string& flag) { add_own_option(command, flag, row, request); });
    }
  }
}

void add_precompile_options(CLI::App& command, PrecompileRequest& request) {
  command
      .add_option("ops", request.ops,
                  "The calls; by default softmax, gemm, gemm_swiglu and attention")
      ->check(is_op());
  command.add_option("--dtype", request.dtypes, "Element types, between commas")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(is_type());
  for (const api::Op* op : api::library_ops()) {
    for (const api::Size& size : op->examples.sizes) {
      if (!size.specialises) continue;
      share(command, size.name, fmt::format("{}: each {}, between commas", op->name, size.meaning),
            [&](const std::string& flag) {
              command.add_option(flag, request.sizes[size.name] = {size.fallback})
                  ->delimiter(',')
                  ->allow_extra_args(false);
            });
    }
  }
}

}  // namespace lanewise::cli
