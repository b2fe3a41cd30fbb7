# A tree that can be moved: the headers, the library with the fmt that it was built against, the
# tool, and the files for find_package.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lanewise)

set_target_properties(lanewise_dsl PROPERTIES EXPORT_NAME dsl)
set_target_properties(lanewise PROPERTIES INSTALL_RPATH $ORIGIN/lanewise)
install(TARGETS lanewise_dsl EXPORT lanewise INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS lanewise EXPORT lanewise RUNTIME_DEPENDENCY_SET carried)
install(RUNTIME_DEPENDENCY_SET carried DESTINATION ${CMAKE_INSTALL_LIBDIR}/lanewise
        PRE_INCLUDE_REGEXES "^libfmt" PRE_EXCLUDE_REGEXES ".*")
install(DIRECTORY include/lanewise TYPE INCLUDE)
# For users with no DLPack header. It is searched last, so that their own comes first.
set(carried_headers ${CMAKE_INSTALL_INCLUDEDIR}/lanewise/carried)
install(FILES ${LANEWISE_DLPACK_INCLUDE}/dlpack/dlpack.h DESTINATION ${carried_headers}/dlpack)
target_compile_options(lanewise INTERFACE $<INSTALL_INTERFACE:-idirafter$<INSTALL_PREFIX>/${carried_headers}>)
install(FILES LICENSE TYPE DOC)
if(TARGET lanewise_cli)
  set_target_properties(lanewise_cli PROPERTIES INSTALL_RPATH
    "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/lanewise")
  install(TARGETS lanewise_cli)
endif()

install(EXPORT lanewise NAMESPACE lanewise:: FILE lanewise-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(lanewise-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lanewise-config-version.cmake DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_FILE_NAME lanewise-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
