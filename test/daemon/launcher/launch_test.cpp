#include "daemon/launcher/launch.hpp"

#include <fstream>
#include <map>

#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern::daemon {
namespace {

using Variables = std::map<std::string, std::string>;

Result<Launch> launch_of(const Variables& variables, std::string_view host = "node1",
                         const Ancestry& ancestry = {}) {
  const Environment environment = [&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
  return read_launch(environment, ancestry, host);
}

Variables with(Variables variables, const Variables& changes) {
  for (const auto& [name, value] : changes) variables[name] = value;
  return variables;
}

std::pair<uint32_t, uint32_t> rank_of(const Variables& variables, std::string_view host = "node1") {
  const Launch launch = launch_of(variables, host).value();
  return {launch.rank, launch.nodes};
}

const Variables kBatch{
    {"SLURM_JOB_ID", "77"}, {"SLURM_JOB_NUM_NODES", "8"}, {"SLURM_NNODES", "8"}, {"SLURM_NODEID", "0"}};
const Variables kStep = with(kBatch, {{"SLURM_STEP_ID", "2"},
                                      {"SLURM_STEP_NUM_NODES", "4"},
                                      {"SLURM_NODEID", "3"},
                                      {"SLURM_STEP_TASKS_PER_NODE", "8(x2),7,1"}});
const Variables kTorchrun{{"TORCHELASTIC_RUN_ID", "none"},    {"MASTER_ADDR", "node0"},
                          {"MASTER_PORT", "29500"},           {"WORLD_SIZE", "16"},
                          {"LOCAL_WORLD_SIZE", "8"},          {"GROUP_RANK", "1"},
                          {"TORCHELASTIC_RESTART_COUNT", "0"}};
const Variables kHydra{
    {"PMI_RANK", "5"}, {"PMI_SIZE", "8"}, {"MPI_LOCALNRANKS", "4"}, {"MPI_LOCALRANKID", "1"}};
const Variables kLoneTorchrun = with(kTorchrun, {{"WORLD_SIZE", "8"}, {"RANK", "3"}, {"GROUP_RANK", "0"}});
const Ancestor kStepDaemon{"slurmstepd", "slurmstepd: [77.2]"};

}  // namespace

TEST_CASE("a Slurm task has its step's nodes, and a batch script only its own") {
  CHECK(rank_of(kBatch) == std::pair(0U, 1U));
  CHECK(launch_of(kBatch)->allocated_nodes == 8);
  CHECK_FALSE(launch_of(kBatch)->is_task);
  CHECK(rank_of(kStep) == std::pair(3U, 4U));
  CHECK(launch_of(kStep)->step_name == "slurm-77.2");
  for (const auto& [node, tasks] : std::map<std::string, uint32_t>{{"0", 8}, {"1", 8}, {"2", 7}, {"3", 1}})
    CHECK(launch_of(with(kStep, {{"SLURM_NODEID", node}}))->tasks_here == tasks);
}

TEST_CASE("a step's CPUs are those of all its tasks") {
  const auto masks = with(
      kStep, {{"SLURM_CPU_BIND_TYPE", "mask_cpu:"}, {"SLURM_CPU_BIND_LIST", "0x03,0x10000000000000000C"}});
  CHECK(launch_of(masks)->step_cpus == std::set<unsigned>{0, 1, 2, 3, 68});
  CHECK(parse_cpus("0-2, 8").value() == std::set<unsigned>{0, 1, 2, 8});
  for (const char* list : {"", "3-1", "a", "-1", "1-", "0-99999"}) CHECK_FALSE(parse_cpus(list));
}

TEST_CASE("a PBS task finds its host in the node file, which names it once a slot") {
  const ScratchFolder folder;
  std::ofstream(folder.path() / "nodes") << "a.cluster\r\na.cluster\r\n\r\nB.cluster\r\nc\r\nb";
  const Variables script{
      {"PBS_JOBID", "12[3].head"}, {"PBS_NODEFILE", folder.path() / "nodes"}, {"PBS_TASKNUM", "1"}};
  const Variables task = with(script, {{"PBS_TASKNUM", "4000000A"}});
  CHECK(rank_of(script, "a") == std::pair(0U, 1U));
  CHECK(rank_of(task, "b.other") == std::pair(1U, 3U));
  CHECK(launch_of(task, "c")->step_name == "pbs-12[3].head");
  CHECK_FALSE(launch_of(task, "d"));
  const Variables elsewhere = with(task, {{"PBS_NODEFILE", "/missing"}, {"PBS_NODENUM", "2"}});
  CHECK_FALSE(launch_of(elsewhere));
  CHECK(rank_of(with(elsewhere, kTorchrun)) == std::pair(1U, 2U));
  CHECK(rank_of(with(elsewhere, {{"PBS_NUM_NODES", "3"}})) == std::pair(2U, 3U));
}

TEST_CASE("the elements of an LSF array are different jobs") {
  const Variables script{{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "0"}, {"LSB_MCPU_HOSTS", "node0 4 node1 4 "}};
  CHECK(rank_of(script) == std::pair(0U, 1U));
  CHECK(rank_of(with(script, {{"LSF_PM_TASKID", "5"}})) == std::pair(1U, 2U));
  CHECK(launch_of(script)->step_name == "lsf-9");
  CHECK(launch_of(with(script, {{"LSB_JOBINDEX", "2"}}))->step_name == "lsf-9_2");
}

TEST_CASE("the innermost launcher counts") {
  CHECK(rank_of(with(kStep, kTorchrun)) == std::pair(1U, 2U));
  const Variables mpi = with(kStep, {{"OMPI_COMM_WORLD_SIZE", "4"},
                                     {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"},
                                     {"OMPI_COMM_WORLD_NODE_RANK", "3"},
                                     {"PMIX_NAMESPACE", "1"}});
  const Launch under_mpirun = launch_of(mpi, "node1", {{"orted", "orted", kStep}, kStepDaemon}).value();
  CHECK((under_mpirun.nodes == 1 && under_mpirun.doubt.empty()));
  CHECK(launch_of(with(mpi, {{"OMPI_COMM_WORLD_SIZE", "6"}}))->tasks_in_all == 6U);
  // The node of `mpirun` itself is in no step.
  CHECK(launch_of(mpi)->step_name == launch_of(with(mpi, {{"SLURM_STEP_ID", "5"}}))->step_name);
  CHECK(launch_of(mpi)->step_name != launch_of(with(mpi, {{"PMIX_NAMESPACE", "2"}}))->step_name);
}

TEST_CASE("variables that a job has inherited from its submitter count for nothing") {
  const Variables step = with(kStep, kLoneTorchrun);
  CHECK(launch_of(step, "node1", {{"bash", "bash", step}, kStepDaemon})->step_name == "slurm-77.2");
  const Launch script = launch_of(step, "node1", {{"slurmstepd", "slurmstepd: [77.batch]"}}).value();
  CHECK((!script.is_task && script.doubt.empty()));
  // Inside the step it is live, by its parent's name or by what its parent lacks.
  for (const Ancestor& parent : {Ancestor{"pt_elastic"}, Ancestor{"python", "python", kStep}}) {
    const Launch inner = launch_of(step, "node1", {parent, kStepDaemon}).value();
    CHECK((inner.nodes == 1 && inner.doubt.empty()));
  }
  CHECK(launch_of(step)->doubt.contains("--nodes"));
}

TEST_CASE("the shell of salloc is no task") {
  CHECK_FALSE(launch_of(with(kStep, {{"SLURM_STEP_ID", "4294967290"}}))->is_task);
}

TEST_CASE("Hydra, Flux and PALS have their hosts counted") {
  const Launch hydra = launch_of(kHydra).value();
  CHECK(
      (hydra.needs_roll_call && hydra.tasks_in_all == 8U && hydra.tasks_here == 4 && hydra.local_rank == 1));
  CHECK((hydra.step_name.empty() && !hydra.has_id));
  const auto under_slurm = launch_of(with(kStep, kHydra), "node1", {{"hydra_pmi_proxy"}});
  CHECK((under_slurm->needs_roll_call && under_slurm->step_name == "slurm-77.2" && under_slurm->has_id));
  CHECK_FALSE(launch_of(with(kHydra, {{"MPI_LOCALNRANKS", "8"}}))->needs_roll_call);

  const Variables flux{
      {"FLUX_JOB_ID", "f2"}, {"FLUX_JOB_NNODES", "3"}, {"FLUX_JOB_SIZE", "6"}, {"FLUX_TASK_LOCAL_ID", "0"}};
  CHECK((launch_of(flux)->needs_roll_call && launch_of(flux)->nodes == 3 && !launch_of(flux)->tasks_in_all));
  CHECK(launch_of(flux)->step_name != launch_of(with(flux, {{"FLUX_JOB_ID", "f3"}}))->step_name);

  const Variables pals{
      {"PALS_APID", "a"}, {"PALS_NODEID", "1"}, {"PALS_RANKID", "4"}, {"PALS_LOCAL_SIZE", "4"}};
  CHECK(launch_of(with(pals, {{"PMI_SIZE", "8"}}))->tasks_in_all == 8U);
  CHECK((launch_of(pals)->doubt.contains("--nodes") && launch_of(pals)->rank == 1));
  const ScratchFolder folder;
  std::ofstream(folder.path() / "nodes") << "a\nb\n";
  CHECK(rank_of(with(pals, {{"PBS_JOBID", "1"}, {"PBS_NODEFILE", folder.path() / "nodes"}})) ==
        std::pair(1U, 2U));
  // Cray's srun sets them too.
  CHECK(rank_of(with(kStep, pals)) == std::pair(3U, 4U));
}

TEST_CASE("an indexed pod has its rank, and is asked for the count if nothing gives it") {
  const Variables pod{{"JOB_COMPLETION_INDEX", "2"}};
  CHECK((launch_of(pod)->rank == 2 && launch_of(pod)->doubt.contains("--nodes")));
  CHECK(rank_of(with(pod, {{"PET_NNODES", "4"}})) == std::pair(2U, 4U));
  CHECK(launch_of(with(pod, kTorchrun))->doubt.empty());
}

TEST_CASE("an unknown launcher is doubted only if it shows more ranks than this node has") {
  const Variables ranks{{"RANK", "0"}, {"WORLD_SIZE", "16"}, {"LOCAL_WORLD_SIZE", "8"}};
  CHECK(launch_of(ranks)->doubt.contains("WORLD_SIZE=16"));
  CHECK(launch_of({{"PET_NNODES", "2"}})->doubt.contains("PET_NNODES=2"));
  CHECK(launch_of({{"NNODES", "2"}, {"NODE_RANK", "0"}})->doubt.contains("NNODES=2"));
  CHECK(launch_of({{"PMIX_RANK", "1"}})->doubt.contains("PMIX_RANK=1"));
  CHECK(launch_of({{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}})->doubt.contains("PMI_SIZE=2"));
  for (const Variables& harmless :
       {with(ranks, {{"WORLD_SIZE", "8"}}), with(ranks, kStep), Variables{{"PMIX_RANK", "0"}},
        with(ranks, {{"SLURM_JOB_ID", "1"}, {"SLURM_JOB_NUM_NODES", "1"}})})
    CHECK(launch_of(harmless)->doubt.empty());
  // One srun for each node.
  const Variables lone_step =
      with(with(kStep, ranks), {{"SLURM_STEP_NUM_NODES", "1"}, {"SLURM_NODEID", "0"}});
  const auto handed_down = launch_of(lone_step, "node1", {kStepDaemon});
  CHECK((handed_down->doubt.empty() && handed_down->sign_of_other_nodes == "WORLD_SIZE=16"));
}

TEST_CASE("torchrun's nodes agree on a name though each counts its own restarts") {
  CHECK(launch_of(kTorchrun, "node0")->step_name ==
        launch_of(with(kTorchrun, {{"TORCHELASTIC_RESTART_COUNT", "1"}}))->step_name);
  const Variables alone = with(kTorchrun, {{"WORLD_SIZE", "8"}, {"GROUP_RANK", "0"}});
  CHECK(launch_of(alone, "node0")->step_name != launch_of(alone, "node1")->step_name);
}

TEST_CASE("a launcher's variable that makes no sense is named") {
  CHECK(launch_of(with(kStep, {{"SLURM_NODEID", "x"}})).error().text().contains("SLURM_NODEID"));
  CHECK_FALSE(launch_of(with(kStep, {{"SLURM_NODEID", "4"}})));
}

}  // namespace cistern::daemon
