include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS baton EXPORT baton INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY shared/include/ producer/include/ consumer/include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/baton)
install(EXPORT baton NAMESPACE baton:: FILE baton-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/baton-config.cmake.in baton-config.cmake @ONLY)
write_basic_package_version_file(baton-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/baton-config.cmake
  ${PROJECT_BINARY_DIR}/baton-config-version.cmake DESTINATION ${package_folder})

# The library is static, so its users link what it needs. nvcc takes only -I, -L and -l.
set(pkg_config_libraries -lpthread)
if(BATON_WITH_CUDA)
  string(APPEND pkg_config_libraries
    " -L${cxx_library_folder} -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt")
endif()
file(RELATIVE_PATH pkg_config_includes
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/baton.pc.in baton.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/baton.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# A libbaton.so beside libbaton.a would take over -lbaton, so the C interface links as -lbaton-c.
install(TARGETS baton_c EXPORT baton-c LIBRARY NAMELINK_SKIP
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
get_target_property(c_abi baton_c SOVERSION)
file(CREATE_LINK libbaton.so.${c_abi} ${PROJECT_BINARY_DIR}/c/libbaton-c.so SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/c/libbaton-c.so TYPE LIB)
install(DIRECTORY c/include/ TYPE INCLUDE)
configure_file(cmake/baton-c.pc.in baton-c.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/baton-c.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# A package of its own, as its users need neither a C++ compiler nor the CUDA Toolkit.
set(c_package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/baton-c)
install(EXPORT baton-c NAMESPACE baton:: FILE baton-cConfig.cmake DESTINATION ${c_package_folder})
write_basic_package_version_file(baton-cConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/baton-cConfigVersion.cmake DESTINATION ${c_package_folder})

if(BATON_COMMAND)
  install(TARGETS baton_command)
  install(PROGRAMS deploy/baton-service TYPE BIN)
  install(FILES docs/baton.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(DIRECTORY docs/ TYPE DOC FILES_MATCHING PATTERN *.md PATTERN *.svg)
  install(FILES deploy/baton.env deploy/mps-client.conf TYPE DOC)
  install(DIRECTORY deploy/systemd/ DESTINATION lib/systemd/system)
  install(FILES deploy/baton.sysusers DESTINATION lib/sysusers.d RENAME baton.conf)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Baton maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
  ${PROJECT_SOURCE_DIR}/deploy/postinst ${PROJECT_SOURCE_DIR}/deploy/triggers)
include(CPack)
