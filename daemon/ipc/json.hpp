#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "daemon/layer.hpp"

namespace cistern::daemon {

using Json = nlohmann::ordered_json;

template <class T>
void put_field(Json& json, const T& field) {
  json = field;
}
template <class T>
void put_field(Json& json, const std::optional<T>& field) {
  json = field ? Json(*field) : Json();
}

template <class T>
void get_field(const Json& json, T& field) {
  json.get_to(field);
}
template <class T>
void get_field(const Json& json, std::optional<T>& field) {
  if (!json.is_null()) json.get_to(field.emplace());
}

}  // namespace cistern::daemon

// Makes a struct's fields the keys of a JSON object, in that order. An empty optional is null. A key that is
// missing, as from an older daemon, leaves its field as it is; one of another type throws.
#define CISTERN_JSON(Type, ...)                                               \
  inline void to_json(::cistern::daemon::Json& json, const Type& value) {     \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(CISTERN_PUT_FIELD, __VA_ARGS__)) \
  }                                                                           \
  inline void from_json(const ::cistern::daemon::Json& json, Type& value) {   \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(CISTERN_GET_FIELD, __VA_ARGS__)) \
  }
#define CISTERN_PUT_FIELD(name) ::cistern::daemon::put_field(json[#name], value.name);
#define CISTERN_GET_FIELD(name) \
  if (json.contains(#name)) ::cistern::daemon::get_field(json.at(#name), value.name);
