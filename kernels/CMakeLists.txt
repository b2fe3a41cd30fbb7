# A file's name says whether it is host code or kernel code; see docs/architecture.md.
lanewise_glob(kernel_code *.cpp)
lanewise_glob(host_code op.cpp call.cpp tuning.cpp cost.cpp)
lanewise_glob(example_code examples.cpp)
list(REMOVE_ITEM kernel_code ${host_code} ${example_code})

lanewise_add_part(lanewise_kernels ${kernel_code})
lanewise_add_part(lanewise_calls ${host_code})
lanewise_add_part(lanewise_op_examples ${example_code})
foreach(part IN ITEMS lanewise_kernels lanewise_calls lanewise_op_examples)
  target_include_directories(${part} PRIVATE .)
endforeach()
lanewise_optimise_lightly(lanewise_kernels)
lanewise_optimise_lightly(lanewise_op_examples)
