add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${CISTERN_WERROR}>:-Werror>)
# GCC takes the sources of a unit for headers, and then objects to every lambda in a coroutine.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-subobject-linkage)
endif()
add_compile_definitions(CISTERN_VERSION="${PROJECT_VERSION}")
# Asio recycles coroutine frames only on its own threads, and with a slower call than the allocator's.
add_compile_definitions(BOOST_ASIO_DISABLE_AWAITABLE_FRAME_RECYCLING)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated ${Boost_INCLUDE_DIR} ${RocksDB_INCLUDE_DIR})
if(CISTERN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  # GCC would guard each of UBSan's notes as a global, and every start would register a million of them.
  # UBSan and the assertions check the bounds of global arrays anyway.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=asan-globals=0>)
  # Nor need those notes be relocated.
  add_link_options($<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-no-pie>)
endif()

if(CISTERN_SANITIZE_THREADS)
  # GCC warns that it does not follow Asio's fences.
  add_compile_options(-fsanitize=thread $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=thread)
endif()
if(CISTERN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

add_custom_target(cistern_messages)

# Compiles .proto files of the current folder into TARGET.
function(cistern_add_messages target)
  foreach(proto IN LISTS ARGN)
    file(RELATIVE_PATH source ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${proto})
    string(REGEX REPLACE "\\.proto$" "" stem ${PROJECT_BINARY_DIR}/generated/${source})
    add_custom_command(
      OUTPUT ${stem}.pb.cc ${stem}.pb.h
      COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/generated
      COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}/generated
              ${PROJECT_SOURCE_DIR}/${source}
      DEPENDS ${proto})
    target_sources(${target} PRIVATE ${stem}.pb.cc)
    set_source_files_properties(${stem}.pb.cc PROPERTIES UNITY_GROUP ${target}_messages)
    list(APPEND headers ${stem}.pb.h)
  endforeach()
  add_custom_target(${target}_messages DEPENDS ${headers})
  add_dependencies(${target} ${target}_messages)
  add_dependencies(cistern_messages ${target}_messages)
endfunction()

# Adds the sources in and under the folders after TARGET to it, as one unit of compilation.
# Asio and Protocol Buffers take longer to compile than the code that uses them.
# -DCISTERN_UNITY=OFF gives one unit a file, as editors like it.
function(cistern_add_unit target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CISTERN_UNITY} UNITY_BUILD_MODE GROUP)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  target_sources(${target} PRIVATE ${sources})
  string(MAKE_C_IDENTIFIER ${ARGV1} folder)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${target}_${folder})
endfunction()
