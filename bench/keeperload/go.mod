module zooka/keeperload

go 1.26.0
