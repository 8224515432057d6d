#include "daemon/launcher/launchers.hpp"

#include <algorithm>

#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace {

struct Signature {
  Launcher launcher;
  std::string_view name;
  // Variables that only the launcher sets. Each of its tasks has the first.
  std::vector<const char*> variables;
  // The processes that start its tasks.
  std::vector<std::string_view> parents;
  // A scheduler's also start a job's script, with all the variables of whoever submitted it.
  bool is_scheduler = false;
};

const std::vector<Signature>& signatures() {
  static const std::vector<Signature> kAll{
      {Launcher::kTorchrun,
       "torchrun",
       {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE", "GROUP_RANK"},
       {"pt_elastic", "torchrun"}},
      {Launcher::kOpenMpi,
       "Open MPI",
       {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
       {"orted", "orterun", "prted", "prterun", "mpirun", "mpiexec"}},
      {Launcher::kHydra, "Hydra", {"MPI_LOCALNRANKS", "MPI_LOCALRANKID"}, {"hydra_pmi_proxy", "pmi_proxy"}},
      {Launcher::kFlux, "Flux", {"FLUX_TASK_LOCAL_ID", "FLUX_JOB_ID"}, {"flux-shell"}},
      {Launcher::kSrun,
       "srun",
       {"SLURM_STEP_NUM_NODES", "SLURM_STEP_ID", "SLURM_JOB_ID"},
       {"slurmstepd"},
       true},
      {Launcher::kPals, "PALS", {"PALS_NODEID", "PALS_APID"}, {"palsd"}},
      {Launcher::kPbsdsh, "pbsdsh", {"PBS_TASKNUM", "PBS_JOBID"}, {"pbs_mom"}, true},
      {Launcher::kBlaunch, "blaunch", {"LSF_PM_TASKID", "LSB_JOBID"}, {"res", "sbatchd"}, true},
      {Launcher::kKubernetes, "Kubernetes", {"JOB_COMPLETION_INDEX"}, {}}};
  return kAll;
}

bool is_task_of(const Signature& signature, const Environment& get) {
  // From here up they stand for the batch script, and for the shell of `salloc`.
  constexpr uint64_t kFirstSpecialStep = 0xfffffff0;
  const auto value = get(signature.variables.front());
  switch (signature.launcher) {
    case Launcher::kSrun:
      return value && get("SLURM_JOB_ID") &&
             to_number(get("SLURM_STEP_ID").value_or("0")) < kFirstSpecialStep;
    case Launcher::kPbsdsh:
      // The job's script is task 1.
      return value && get("PBS_JOBID") && to_number(*value) != 1;
    case Launcher::kBlaunch:
      return value && get("LSB_JOBID");
    default:
      return value.has_value();
  }
}

// Null if it is no launcher's process.
const Signature* signature_of(const Ancestor& ancestor, const Environment& environment) {
  const auto found = std::ranges::find_if(signatures(), [&](const Signature& signature) {
    return std::ranges::count(signature.parents, ancestor.name) > 0 &&
           (signature.is_scheduler || is_task_of(signature, environment));
  });
  return found == signatures().end() ? nullptr : &*found;
}

// Whether the ancestor is known to have begun without the value that this process has.
bool lacks(const Ancestor& ancestor, const char* name, const Environment& environment) {
  const auto own = environment(name);
  return own && ancestor.environment &&
         (!ancestor.environment->contains(name) || ancestor.environment->at(name) != *own);
}

}  // namespace

std::string_view name_of(Launcher launcher) {
  return std::ranges::find(signatures(), launcher, &Signature::launcher)->name;
}

std::vector<Launcher> find_innermost_launchers(const Environment& environment, const Ancestry& ancestry) {
  const auto those_that = [&](const std::function<bool(const Signature&)>& holds) {
    std::vector<Launcher> found;
    for (const Signature& signature : signatures()) {
      if (is_task_of(signature, environment) && holds(signature)) found.push_back(signature.launcher);
    }
    return found;
  };
  for (const Ancestor& ancestor : ancestry) {
    if (const Signature* const parent = signature_of(ancestor, environment)) {
      // "slurmstepd: [77.batch]"
      const bool runs_script = ancestor.title.contains(".batch");
      return those_that([&](const Signature& signature) { return &signature == parent && !runs_script; });
    }
    auto fresh = those_that([&](const Signature& signature) {
      return std::ranges::any_of(signature.variables,
                                 [&](const char* name) { return lacks(ancestor, name, environment); });
    });
    if (!fresh.empty()) return fresh;
  }
  return those_that([](const Signature&) { return true; });
}

bool is_handed_down(const char* name, const Environment& environment, const Ancestry& ancestry) {
  for (const Ancestor& ancestor : ancestry) {
    if (signature_of(ancestor, environment) != nullptr) return true;
    if (lacks(ancestor, name, environment)) return false;
  }
  return false;
}

}  // namespace cistern::daemon
