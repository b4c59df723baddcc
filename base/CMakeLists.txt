dapple_layer(base PREFIX base USES dat_headers Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
