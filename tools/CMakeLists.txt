add_executable(cistern
  cistern/bench.cpp cistern/bench/latency.cpp cistern/bench/training.cpp cistern/bench/workspace.cpp
  cistern/child.cpp cistern/client.cpp cistern/completion.cpp cistern/daemon_process.cpp cistern/doctor.cpp
  cistern/drain.cpp cistern/estimate.cpp cistern/help.cpp cistern/list_request.cpp cistern/main.cpp cistern/manual.cpp cistern/mount.cpp
  cistern/mount_watch.cpp cistern/order.cpp cistern/paths.cpp cistern/plan.cpp cistern/report.cpp
  cistern/recover.cpp cistern/refresh.cpp cistern/run.cpp cistern/start.cpp cistern/status.cpp cistern/status_text.cpp
  cistern/step.cpp cistern/stop.cpp cistern/tenancy.cpp cistern/unmount.cpp cistern/warm.cpp cistern/where.cpp)
target_link_libraries(cistern PRIVATE cistern_control Threads::Threads)
cistern_compile_by_folder(cistern)
add_dependencies(cistern cisternd)

# The command prints its own man page and completions.
set(printed ${PROJECT_BINARY_DIR}/printed)
file(MAKE_DIRECTORY ${printed})
add_custom_command(TARGET cistern POST_BUILD
  COMMAND cistern manual > ${printed}/cistern.1
  COMMAND cistern completion bash > ${printed}/cistern
  COMMAND cistern completion zsh > ${printed}/_cistern)
