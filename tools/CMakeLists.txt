add_executable(cistern
  cistern/client.cpp cistern/drain.cpp cistern/launch.cpp cistern/main.cpp cistern/mount.cpp cistern/paths.cpp
  cistern/recover.cpp cistern/refresh.cpp cistern/status.cpp cistern/unmount.cpp cistern/where.cpp)
target_link_libraries(cistern PRIVATE cistern_control)
cistern_compile_by_folder(cistern)
add_dependencies(cistern cisternd)
