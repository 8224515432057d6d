include(GNUInstallDirs)

# So that a build against a conda environment runs without activating that.
set_target_properties(cistern cisternd PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS cistern cisternd)
install(FILES ${PROJECT_BINARY_DIR}/printed/cistern.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${PROJECT_BINARY_DIR}/printed/cistern DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${PROJECT_BINARY_DIR}/printed/_cistern DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(PROGRAMS tools/slurm/prolog tools/slurm/epilog DESTINATION ${CMAKE_INSTALL_DATADIR}/cistern/slurm)
install(FILES README.md CONTRIBUTING.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Cistern project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "job-lifetime cache and write buffer for a shared file system")
set(CPACK_PACKAGE_DESCRIPTION "Cistern mounts on each node of a training job, serves reads from local disks
and from other nodes, and drains checkpoints in the background, in order.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS fuse3)
include(CPack)
