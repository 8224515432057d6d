add_executable(slow_store slow_store/conditions.cpp slow_store/main.cpp)
target_link_libraries(slow_store PRIVATE PkgConfig::fuse fmt::fmt Threads::Threads)
cistern_compile_by_folder(slow_store)

add_executable(workload bench/workload.cpp)
target_link_libraries(workload PRIVATE fmt::fmt Threads::Threads)
