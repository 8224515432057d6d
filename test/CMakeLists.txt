find_package(Catch2 REQUIRED)

if(Catch2_VERSION VERSION_LESS 3)
  file(CONFIGURE OUTPUT catch_main.cpp CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
  add_library(catch STATIC ${CMAKE_CURRENT_BINARY_DIR}/catch_main.cpp)
  target_compile_definitions(catch INTERFACE CISTERN_CATCH2_V2)
else()
  add_library(catch INTERFACE)
  target_link_libraries(catch INTERFACE Catch2::Catch2WithMain)
endif()

add_executable(unit_tests)
cistern_add_unit(unit_tests daemon)
cistern_add_unit(unit_tests fs)
cistern_add_unit(unit_tests meta)
cistern_add_unit(unit_tests transport tools)
target_link_libraries(unit_tests PRIVATE catch cistern_daemon PkgConfig::xxhash)
add_test(NAME unit_tests COMMAND unit_tests)

add_library(simulated_world OBJECT)
cistern_add_unit(simulated_world simulation/world simulation/fakes)
target_link_libraries(simulated_world PUBLIC cistern_daemon PkgConfig::sodium)
add_executable(simulation)
cistern_add_unit(simulation simulation/stories)
target_link_libraries(simulation PRIVATE simulated_world)
add_executable(component_tests)
cistern_add_unit(component_tests components)
target_link_libraries(component_tests PRIVATE catch simulated_world)
# RocksDB must get these programs' `fsync`.
set_target_properties(simulation component_tests PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME component_tests COMMAND component_tests)
add_test(NAME simulation_first_half COMMAND simulation --seed 1 --seeds 50)
add_test(NAME simulation_second_half COMMAND simulation --seed 51 --seeds 50)
add_test(NAME simulation_of_further_seeds COMMAND simulation --seed 101 --seeds 100)
set_tests_properties(simulation_of_further_seeds PROPERTIES LABELS slow)
add_test(NAME simulation_of_a_salvaged_directory COMMAND simulation --seed 966)
add_test(NAME simulation_of_a_shared_store COMMAND simulation --shared --seeds 20)
# The longest start first.
set_tests_properties(simulation_first_half simulation_second_half PROPERTIES COST 1000)
add_test(NAME simulation_of_a_crowd COMMAND simulation --crowd 32)
add_test(NAME simulation_replays COMMAND simulation --seeds 10 --twice)
add_test(NAME simulation_catches_a_broken_order COMMAND simulation --seeds 10 --sabotage)

# Protocol Buffers' headers annotate containers that its uninstrumented library then grows.
get_directory_property(all_tests TESTS)
set(environment ASAN_OPTIONS=detect_container_overflow=0 UCX_MEM_EVENTS=n
  TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/thread_sanitizer.supp)
set_tests_properties(${all_tests} PROPERTIES ENVIRONMENT "${environment}")

add_executable(slow_store ../fs/fuse/session/request.cpp)
cistern_add_unit(slow_store slow_store)
target_link_libraries(slow_store PRIVATE PkgConfig::fuse fmt::fmt Threads::Threads)

add_executable(workload bench/workload.cpp)
target_link_libraries(workload PRIVATE fmt::fmt Threads::Threads)

add_executable(shapes bench/shapes.cpp)
target_link_libraries(shapes PRIVATE fmt::fmt)

# It runs behind a preloaded library, which a sanitizer does not allow.
add_executable(shared_reader programs/shared_reader.cpp)
target_compile_options(shared_reader PRIVATE -fno-sanitize=all)
target_link_options(shared_reader PRIVATE -fno-sanitize=all)
target_link_libraries(shared_reader PRIVATE Threads::Threads)

# Without CISTERN_FUZZ it is only compiled.
add_library(fuzzed_decoders OBJECT fuzz/decoders.cpp)
target_link_libraries(fuzzed_decoders PUBLIC cistern_meta)
add_dependencies(fuzzed_decoders cistern_messages)
if(CISTERN_FUZZ)
  foreach(stem fs/buffer/buffer fs/cache/policy/cache fs/drain/plan/drain fs/prefetch/list/prefetch
      fs/replica/replica fs/vfs/inode/vfs
      daemon/cache/cache_owner daemon/lifecycle/requeue)
    list(APPEND messages ${PROJECT_BINARY_DIR}/generated/${stem}.pb.cc)
  endforeach()
  add_executable(fuzz_decoders ${messages})
  set_source_files_properties(${messages} PROPERTIES GENERATED ON)
  target_link_libraries(fuzz_decoders PRIVATE fuzzed_decoders)
  target_link_options(fuzz_decoders PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzz_decoders cistern_messages)
endif()
