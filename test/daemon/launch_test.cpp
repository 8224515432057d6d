#include "daemon/control/launch.hpp"

#include <fstream>
#include <map>

#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern {
namespace {

using Variables = std::map<std::string, std::string>;

Result<Launch> launch_of(const Variables& variables, std::string_view host = "node1") {
  const Environment environment = [&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
  return read_launch(environment, host);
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
  CHECK(rank_of(mpi) == std::pair(0U, 1U));
  CHECK(launch_of(with(mpi, {{"OMPI_COMM_WORLD_SIZE", "6"}}))->tasks_in_all == 6U);
  // The node of `mpirun` itself is in no step.
  CHECK(launch_of(mpi)->step_name == launch_of(with(mpi, {{"SLURM_STEP_ID", "5"}}))->step_name);
  CHECK(launch_of(mpi)->step_name != launch_of(with(mpi, {{"PMIX_NAMESPACE", "2"}}))->step_name);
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

}  // namespace cistern
