#include "test/simulation/world/plain_user.hpp"

#include <fcntl.h>

#include "fs/prefetch/list/file_list.hpp"

namespace cistern::simulation {

Result<PlainUser::Name> PlainUser::resolve(const std::string& path) const {
  const Path names = split_path(path);
  LET(BackingFile directory, backing_.directory(std::span(names).first(names.size() - 1)));
  return Name{std::move(directory), names.back()};
}

Result<> PlainUser::write(const std::string& path, const std::string& bytes) const {
  LET(const Name name, resolve(path));
  LET(const BackingFile file, name.directory.open(name.last, O_WRONLY | O_CREAT, 0644));
  TRY(file.truncate(0));
  return file.write(bytes, 0);
}

Result<> PlainUser::replace(const std::string& path, const std::string& bytes) const {
  TRY(write(path + ".new", bytes));
  return rename(path + ".new", path);
}

Result<> PlainUser::append(const std::string& path, const std::string& bytes) const {
  LET(const Name name, resolve(path));
  LET(const BackingFile file, name.directory.open(name.last, O_WRONLY | O_CREAT, 0644));
  LET(const Entry present, file.stat());
  return file.write(bytes, present.base().size());
}

Result<> PlainUser::touch(const std::string& path) const {
  LET(const Name name, resolve(path));
  LET(const Entry present, name.directory.stat(name.last));
  Entry wanted = present;
  wanted.set_atime(file_time_now());
  wanted.set_mtime(file_time_now());
  return name.directory.set_attributes(name.last, present, wanted);
}

Result<> PlainUser::make_directory(const std::string& path) const {
  LET(const Name name, resolve(path));
  Entry directory;
  directory.set_mode(S_IFDIR | 0755);
  return name.directory.make(name.last, directory);
}

Result<> PlainUser::link(const std::string& from, const std::string& to) const {
  LET(const Name source, resolve(from));
  LET(const Name destination, resolve(to));
  TRY(source.directory.stat(source.last));
  if (destination.directory.stat(destination.last)) return fail(EEXIST);
  return source.directory.link(source.last, destination.directory, destination.last);
}

Result<> PlainUser::rename(const std::string& from, const std::string& to) const {
  LET(const Name source, resolve(from));
  LET(const Name destination, resolve(to));
  return source.directory.rename(source.last, destination.directory, destination.last, true);
}

Result<> PlainUser::remove(const std::string& path) const {
  LET(const Name name, resolve(path));
  return name.directory.remove(name.last, path.ends_with('/'));
}

}  // namespace cistern::simulation
