add_executable(cistern)
cistern_add_unit(cistern cistern)
target_link_libraries(cistern PRIVATE cistern_control Threads::Threads)
add_dependencies(cistern cisternd)

# The command prints its own man page and completions.
set(printed ${PROJECT_BINARY_DIR}/printed)
file(MAKE_DIRECTORY ${printed})
add_custom_command(TARGET cistern POST_BUILD
  COMMAND cistern manual > ${printed}/cistern.1
  COMMAND cistern completion bash > ${printed}/cistern
  COMMAND cistern completion zsh > ${printed}/_cistern)
