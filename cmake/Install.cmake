# What `cmake --install` installs, and the Debian package that CPack makes of it.

include(GNUInstallDirs)
set(shared ${CMAKE_INSTALL_DATADIR})

install(TARGETS caravan)

# As in the source tree, so that the manual's links hold.
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY configs docs LICENSES TYPE DOC)

# The program holds code from these libraries' headers, whose licences ask that their notices go with it.
foreach(package libabsl-dev libcli11-dev libfmt-dev libspdlog-dev nlohmann-json3-dev)
  install(FILES /usr/share/doc/${package}/copyright
    DESTINATION ${CMAKE_INSTALL_DOCDIR}/LICENSES RENAME ${package}.txt OPTIONAL)
endforeach()
if(TARGET CUDA::cudart_static)
  install(FILES ${CUDAToolkit_BIN_DIR}/../EULA.txt DESTINATION ${CMAKE_INSTALL_DOCDIR}/LICENSES RENAME cuda.txt OPTIONAL)
endif()

install(FILES configs/deploy/caravan-coordinator.service configs/deploy/caravan-worker@.service
  DESTINATION lib/systemd/system)

install(FILES cli/completion/caravan.bash DESTINATION ${shared}/bash-completion/completions RENAME caravan)
install(FILES cli/completion/caravan.fish DESTINATION ${shared}/fish/vendor_completions.d)
# Debian's zsh reads the first folder under /usr, and the second under /usr/local.
foreach(folder vendor-completions site-functions)
  install(FILES cli/completion/_caravan DESTINATION ${shared}/zsh/${folder})
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "The Caravan maintainers" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference cluster for large language models")
set(CPACK_PACKAGE_DESCRIPTION "Caravan divides a model's layers and experts among workers on CPUs or GPUs,
and serves it through OpenAI's and Anthropic's HTTP APIs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# The NVIDIA driver and NCCL are loaded only when they are used, so a CUDA build depends on neither.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openssh-client)
include(CPack)
