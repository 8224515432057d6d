#include "test/simulation/fakes/memory_store.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace cistern::simulation {
namespace {

using Effect = MemoryStore::Effect;
using Object = MemoryStore::Object;
using ObjectPtr = MemoryStore::ObjectPtr;

FileTime whole_seconds(FileTime time) { return Traits{.whole_seconds = true}.rounded(time); }

class MemoryHandle final : public BackingHandle {
 public:
  MemoryHandle(MemoryStore& store, MemoryStore::Client& client, ObjectPtr object)
      : store_(store), client_(client), self_(std::move(object)) {}

  Result<Entry> stat(Name name, bool /*uncached*/) const override {
    TRY(client_.before(Effect::kNone));
    LET(const ObjectPtr object, find(name));
    Entry entry = object->attributes;
    entry.mutable_content()->set_size(object->bytes.size());
    entry.mutable_content()->set_kept(object->bytes.size());
    entry.set_allocated(object->bytes.size());
    entry.mutable_base()->set_identity(stable_hash({object->number, 0}));
    entry.mutable_base()->set_size(object->bytes.size());
    entry.mutable_base()->set_mtime(entry.mtime());
    entry.mutable_base()->set_ctime(entry.ctime());
    return entry;
  }

  Result<struct statvfs> space() const override { return statvfs_t{}; }
  uint64_t device() const override { return 0; }
  [[nodiscard]] bool has_birth_time() const override { return false; }
  void set_identity_rule(IdentityRule /*rule*/) override {}

  Result<> sync() const override {
    TRY(client_.before(Effect::kNone));
    self_->synced = self_->bytes;
    return {};
  }

  Result<> close() override { return client_.before(Effect::kNone); }

  Result<size_t> read(std::span<char> buffer, uint64_t offset) const override {
    TRY(client_.before(Effect::kNone));
    return self_->bytes.copy(buffer.data(), buffer.size(), std::min<size_t>(offset, self_->bytes.size()));
  }

  Result<> write(std::span<const char> data, uint64_t offset) const override {
    return change_bytes("write", [&](std::string& bytes) {
      bytes.resize(std::max(bytes.size(), offset + data.size()));
      std::ranges::copy(data, &bytes[offset]);
    });
  }

  Result<> truncate(uint64_t size) const override {
    return change_bytes("truncate", [&](std::string& bytes) { bytes.resize(size); });
  }

  Result<> punch(uint64_t /*from*/, uint64_t /*to*/) const override { return fail(EOPNOTSUPP); }

  Result<uint64_t> seek(uint64_t offset, bool data) const override {
    if (offset >= self_->bytes.size()) return fail(ENXIO);
    return data ? offset : self_->bytes.size();
  }

  Result<Pointer> open(Name name, int flags, mode_t mode) const override {
    auto object = find(name);
    if ((flags & O_CREAT) != 0 && (!object || (flags & O_EXCL) != 0)) {
      Entry file;
      file.set_mode(S_IFREG | mode);
      TRY(make(name, file));
      object = find(name);
    } else {
      TRY(client_.before(Effect::kNone));
    }
    if (!object) return Failure(object.error());
    if ((flags & O_DIRECTORY) != 0 && !is_directory((*object)->attributes)) return fail(ENOTDIR);
    return std::make_unique<MemoryHandle>(store_, client_, *object);
  }

  Result<> list(const TakeNames& take, size_t /*batch*/) override {
    TRY(client_.before(Effect::kNone));
    std::vector<std::string> names;
    for (const auto& [name, child] : self_->children) names.push_back(name);
    return take(names);
  }

  Result<> access(Name /*name*/, unsigned /*rights*/) const override { return {}; }

  Result<> make(Name name, const Entry& entry) const override {
    TRY(client_.before(Effect::kChange));
    if (self_->attributes.links() == 0) return fail(ENOENT);
    if (self_->children.contains(name)) return fail(EEXIST);
    (self_->children[name] = store_.make(entry.mode()))->attributes.set_target(entry.target());
    MemoryStore::touch(*self_);
    return client_.after("make", name);
  }

  Result<> link(Name name, const BackingHandle& to, Name new_name) const override {
    TRY(client_.before(Effect::kChange));
    LET(const ObjectPtr object, find(name));
    if (is_directory(object->attributes)) return fail(EPERM);
    if (!object_of(to).children.try_emplace(new_name, object).second) return fail(EEXIST);
    count_links(*object, 1);
    MemoryStore::touch(object_of(to));
    return client_.after("link", new_name);
  }

  Result<> rename(Name name, const BackingHandle& to, Name new_name, bool replace) const override {
    TRY(client_.before(Effect::kChange));
    LET(const ObjectPtr object, find(name));
    auto& names = object_of(to).children;
    const ObjectPtr old = names.contains(new_name) ? names.at(new_name) : nullptr;
    if (old && !replace) return fail(EEXIST);
    if (!replace && !store_.no_replace) return fail(EINVAL);
    if (old == object) return {};
    if (old) TRY(check_removable(*old, is_directory(object->attributes)));
    if (old) count_links(*old, -1);
    self_->children.erase(name);
    names[new_name] = object;
    count_links(*object, 0);
    MemoryStore::touch(*self_);
    MemoryStore::touch(object_of(to));
    return client_.after("rename", new_name);
  }

  Result<> remove(Name name, bool directory) const override {
    TRY(client_.before(Effect::kChange));
    LET(const ObjectPtr object, find(name));
    TRY(check_removable(*object, directory));
    count_links(*object, -1);
    self_->children.erase(name);
    MemoryStore::touch(*self_);
    return client_.after("remove", name);
  }

  Result<> set_owner(Name /*name*/, std::optional<uid_t> /*user*/,
                     std::optional<gid_t> /*group*/) const override {
    return fail(EPERM);
  }

  Result<> set_mode(Name name, mode_t mode) const override {
    return change_attributes(
        name, [&](Entry& entry) { entry.set_mode((entry.mode() & S_IFMT) | (mode & 07777U)); });
  }

  Result<> set_times(Name name, std::optional<FileTime> atime, std::optional<FileTime> mtime) const override {
    return change_attributes(name, [&](Entry& entry) {
      entry.set_atime(whole_seconds(atime.value_or(entry.atime())));
      entry.set_mtime(whole_seconds(mtime.value_or(entry.mtime())));
    });
  }

  Result<std::string> list_xattrs(Name /*name*/) const override { return fail(EOPNOTSUPP); }
  Result<std::string> get_xattr(Name /*name*/, Name /*key*/) const override { return fail(EOPNOTSUPP); }
  Result<> set_xattr(Name /*name*/, Name /*key*/,
                     const std::optional<std::string>& /*value*/) const override {
    return fail(EOPNOTSUPP);
  }

 private:
  using statvfs_t = struct statvfs;

  static Object& object_of(const BackingHandle& other) {
    return *static_cast<const MemoryHandle&>(other).self_;
  }

  static Result<> check_removable(const Object& object, bool as_directory) {
    if (is_directory(object.attributes) != as_directory) return fail(as_directory ? ENOTDIR : EISDIR);
    if (!object.children.empty()) return fail(ENOTEMPTY);
    return {};
  }

  static void count_links(Object& object, int change) {
    object.attributes.set_links(object.attributes.links() + change);
    object.attributes.set_ctime(whole_seconds(file_time_now()));
  }

  [[nodiscard]] Result<ObjectPtr> find(Name name) const {
    if (name.empty() || name == ".") return self_;
    if (!self_->children.contains(name)) return fail(ENOENT);
    return self_->children.at(name);
  }

  Result<> change_bytes(std::string_view call, const std::function<void(std::string&)>& edit) const {
    TRY(client_.before(Effect::kChange));
    const size_t before = self_->bytes.size();
    edit(self_->bytes);
    self_->writer = &client_;
    if (self_->bytes.size() > before && client_.has_quota() && store_.is_over_quota()) {
      self_->bytes.resize(before);
      return fail(EDQUOT);
    }
    MemoryStore::touch(*self_);
    return client_.after(call, {});
  }

  Result<> change_attributes(Name name, const std::function<void(Entry&)>& edit) const {
    TRY(client_.before(Effect::kChange));
    LET(const ObjectPtr object, find(name));
    edit(object->attributes);
    count_links(*object, 0);
    return client_.after("set", name);
  }

  MemoryStore& store_;
  MemoryStore::Client& client_;
  ObjectPtr self_;
};

void paint(const Object& directory, const std::string& prefix, bool with_hidden, Picture& picture) {
  for (const auto& [name, child] : directory.children) {
    if (!with_hidden && name.starts_with(".cistern")) continue;
    const std::string path = prefix + name + (is_directory(child->attributes) ? "/" : "");
    picture[path] = child->bytes;
    paint(*child, path, with_hidden, picture);
  }
}

}  // namespace

MemoryStore::MemoryStore(bool knows_no_replace) : no_replace(knows_no_replace), root_(make(S_IFDIR | 0755)) {}

void MemoryStore::touch(Object& object) {
  object.attributes.set_mtime(whole_seconds(file_time_now()));
  object.attributes.set_ctime(object.attributes.mtime());
}

ObjectPtr MemoryStore::make(mode_t mode) {
  if (free_numbers_->empty()) {
    free_numbers_->insert(objects_.size());
    objects_.emplace_back();
  }
  const ObjectPtr object(new Object{.number = free_numbers_->extract(free_numbers_->begin()).value()},
                         [free = free_numbers_](const Object* gone) {
                           free->insert(gone->number);
                           delete gone;
                         });
  objects_[object->number] = object;
  object->attributes.set_mode(mode);
  object->attributes.set_uid(::geteuid());
  object->attributes.set_gid(::getegid());
  object->attributes.set_links(1);
  touch(*object);

  return object;
}

Backing MemoryStore::connect(Client& client) {
  return {BackingFile(std::make_shared<MemoryHandle>(*this, client, root_), nullptr), 1,
          Traits{.whole_seconds = true, .user_xattrs = false, .acls = false}};
}

void MemoryStore::crash(const Client& client) {
  for (const auto& known : objects_) {
    if (const ObjectPtr object = known.lock(); object && object->writer == &client)
      object->bytes = object->synced;
  }
}

void MemoryStore::put(const std::string& path, const std::string& bytes) {
  ObjectPtr reached = root_;
  const std::filesystem::path parts = path;
  for (const auto& name : parts.parent_path()) {
    ObjectPtr& child = reached->children[name];
    reached = child = child ? child : make(S_IFDIR | 0755);
  }
  const ObjectPtr file = reached->children[parts.filename()] = make(S_IFREG | 0644);
  file->bytes = file->synced = bytes;
}

bool MemoryStore::is_over_quota() const {
  if (!quota) return false;
  uint64_t used = 0;
  for (const auto& known : objects_) {
    const ObjectPtr object = known.lock();
    if (object && object->writer != nullptr && object->writer->has_quota()) used += object->bytes.size();
  }
  return used > *quota;
}

Picture MemoryStore::picture_of(const std::string& name) const {
  Picture found;
  if (root_->children.contains(name)) paint(*root_->children.at(name), name + "/", false, found);
  return found;
}

Picture MemoryStore::picture(bool with_hidden) const {
  Picture found;
  paint(*root_, {}, with_hidden, found);
  return found;
}

}  // namespace cistern::simulation
