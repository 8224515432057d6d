#pragma once

#include "fs/drain/publish/bulk_remover.hpp"
#include "fs/drain/publish/name_steps.hpp"
#include "fs/drain/publish/tree_builder.hpp"

namespace cistern::fs {

// Carries out a burst's steps on the backing store, one at a time wherever they show, and notes in the
// journal where each object now is. What someone else has deleted holds nothing up. A step that failed may be
// repeated.
class Publisher {
 public:
  Publisher(Term& term, Journal& journal, PublishLog& log, BackingTree& tree, Staging& staging,
            NameSteps& names, ContentSteps& content, TreeBuilder& builder, BulkRemover& remover,
            const ConflictPolicy& policy)
      : term_(term),
        journal_(journal),
        log_(log),
        tree_(tree),
        staging_(staging),
        names_(names),
        content_(content),
        builder_(builder),
        remover_(remover),
        policy_(policy) {}

  // Before the first of a burst's remaining steps.
  void begin();
  // The next step of the logged burst, or several.
  Async<> perform_next(std::span<const Step> steps);
  // For a burst that is given up: removes what it was building out of sight.
  Async<> undo_half_built(std::span<const Step> steps);

 private:
  [[nodiscard]] bool may_stay_uncommitted(const Step& step) const;
  // Syncs the store, and only then tells the journal of the steps that are done.
  Async<> commit();
  // Returns whether it has done any.
  Async<bool> perform_together(std::span<const Step> steps);
  Async<> perform(const Step& step);
  Async<> perform_on(const Step& step, FileId id);
  Async<> dispatch(const Step& step, Entry& published);
  Task<std::optional<size_t>> start_of_futile_build(std::span<const Step> steps);

  Term& term_;
  Journal& journal_;
  PublishLog& log_;
  BackingTree& tree_;
  Staging& staging_;
  NameSteps& names_;
  ContentSteps& content_;
  TreeBuilder& builder_;
  BulkRemover& remover_;
  const ConflictPolicy& policy_;
  // The objects of the steps that are done and not committed.
  std::set<FileId> uncommitted_;
  bool is_commit_due_ = false;
};

}  // namespace cistern::fs
