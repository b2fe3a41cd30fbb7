foreach(example IN ITEMS demo first_kernel)
  add_executable(lanewise_${example} ${example}.cpp)
  target_link_libraries(lanewise_${example} PRIVATE lanewise::lanewise)
  if(LANEWISE_BUILD_TESTS)
    add_test(NAME Example.${example} COMMAND lanewise_${example})
    set_tests_properties(Example.${example} PROPERTIES
                         ENVIRONMENT LANEWISE_CACHE_DIR=${PROJECT_BINARY_DIR}/jit-cache)
  endif()
endforeach()
