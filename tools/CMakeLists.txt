add_executable(cistern)
cistern_add_unit(cistern cistern)
target_link_libraries(cistern PRIVATE cistern_control Threads::Threads)
add_dependencies(cistern cisternd cistern-bypass)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE libraries)
target_compile_definitions(cistern PRIVATE CISTERN_LIBRARY_FOLDER="${libraries}/cistern")

# It is loaded into any program, in any container. So it is linked against nothing, and takes its few symbols,
# in whatever version, from the C library that the program has.
add_library(cistern-bypass MODULE)
cistern_add_unit(cistern-bypass bypass)
set_target_properties(cistern-bypass PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON SKIP_BUILD_RPATH ON)
target_compile_options(cistern-bypass PRIVATE -O2 -fno-exceptions -fno-sanitize=all -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
target_link_options(cistern-bypass PRIVATE -nostdlib -fno-sanitize=all LINKER:-z,now)
target_link_libraries(cistern-bypass PRIVATE gcc)

# The command prints its own man page and completions.
set(printed ${PROJECT_BINARY_DIR}/printed)
file(MAKE_DIRECTORY ${printed})
add_custom_command(TARGET cistern POST_BUILD
  COMMAND cistern manual > ${printed}/cistern.1
  COMMAND cistern completion bash > ${printed}/cistern
  COMMAND cistern completion zsh > ${printed}/_cistern)
